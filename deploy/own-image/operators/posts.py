from slugify import slugify

import tamis


@tamis.map
def add_slug(post: dict) -> dict:
    return post | {"slug": slugify(post["title"])}
