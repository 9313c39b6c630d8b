# shellcheck shell=bash
as_root() {
    if ((EUID == 0)); then "$@"; else sudo -E "$@"; fi
}

apt_update() {
    # One list that cannot be fetched, such as a vendor's, must not stop the rest: the install fails if it matters.
    as_root apt-get update -qq -o DPkg::Lock::Timeout=300 || true
}

apt_install() {
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    apt_update
    DEBIAN_FRONTEND=noninteractive as_root apt-get install -qq -y --no-install-recommends \
        -o DPkg::Lock::Timeout=300 "${missing[@]}"
}
