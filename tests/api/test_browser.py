"""The page in Chromium, with the dataflow and the commands of docs/live-page.md."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium
from tests.support.machine import ROOT, eventually, free_port, require

DOCS = (ROOT / "docs/live-page.md").read_text()
(DATAFLOW,), (PRODUCE, CURL) = (re.findall(f"```{kind}\n(.*?)```", DOCS, re.S) for kind in ("yaml", "sh"))


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser, local):
    """It fails the test on a script's error, a refusal by the policy, or a request to another host."""
    local.write("dataflow.yaml", DATAFLOW)
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Failed to load" in said.text or faults.append(said.text))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
        yield page
    assert not faults


def shell(job, commands, **env):
    env = job.env | env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(
        ["sh", "-ec", commands], cwd=job.folder, env=env, check=True, stdout=subprocess.PIPE
    )


def box(page, step):
    return page.locator(f'[data-step="{step}"]')


def test_from_the_link_to_the_reasons(local, page):
    running = local.start("--ui", TAMIS_HTTP_PORT=(port := str(free_port()))).ready()
    with page.expect_response(lambda answer: "/tap" in answer.url):
        opened = page.goto(re.search(r"live page at (\S+)", running.log)[1])
    assert opened.headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")
    assert "token" not in page.url
    markup = "<img src=x onerror=alert(1)><script>alert(1)</script>"
    shell(local, PRODUCE.replace('"refunded"', json.dumps(markup)))

    expect(page.locator(".service h2")).to_have_text(["triage", "totals"])
    expect(box(page, "is-paid")).to_contain_text("1 dropped")
    expect(box(page, "add-tax")).to_contain_text("1 failed")
    expect(box(page, "sink:paid-orders")).to_contain_text("feeds totals")
    expect(box(page, "per-country")).to_contain_text("1 key in state")
    expect(page.locator('[data-service="triage"] .edges path')).to_have_count(5)

    box(page, "is-paid").click()
    expect(page.locator(".sample")).to_have_count(3)
    page.get_by_role("button", name="Dropped 1").click()
    expect(page.locator(".reason")).to_contain_text('$.status == "paid" was false: "<img')
    expect(page.locator(".sample pre")).to_contain_text(markup)
    assert page.locator("#panel img, #panel script").count() == 0

    for key in ("Escape", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#chosen-name")).to_have_text("add-tax")
    expect(page.locator(".sample:has(.failed)")).to_contain_text('"amount": "n/a"')

    assert running.stop() == 0
    expect(page.get_by_role("alert")).to_contain_text("tamis does not answer")
    local.start("--ui", TAMIS_HTTP_PORT=port)
    expect(page.locator("#connection")).to_have_text("Live")
    expect(page.locator("#tap-note")).to_contain_text("That token was refused")
    expect(page.locator(".sample")).to_have_count(0)


def test_a_configured_token_on_a_narrow_dark_screen(local, page):
    token = "sésame-ouvre-toi"
    running = local.start("--ui", TAMIS_HTTP_TOKEN=token).ready()
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    page.goto(running.url)
    box(page, "is-paid").click()
    page.get_by_label("Records are shown only with the token").fill(token)
    page.keyboard.press("Enter")
    expect(page.locator("#tap-note")).to_contain_text("None yet")
    shell(local, PRODUCE)
    expect(page.locator(".sample").first).to_be_in_viewport()
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 18, 24)")
    assert page.evaluate("() => document.documentElement.scrollWidth") == 360

    require("curl", "install it (apt-get install curl)")
    curl = CURL.replace("http://127.0.0.1:8000", running.url)
    samples = eventually(
        lambda: json.loads(shell(local, curl, TAMIS_HTTP_TOKEN=token).stdout)["samples"], "samples"
    )
    assert sorted(each["fate"] for each in samples) == ["dropped", "passed", "passed"]
    assert "(it asks for TAMIS_HTTP_TOKEN)" in running.log
    assert "ouvre" not in running.log
