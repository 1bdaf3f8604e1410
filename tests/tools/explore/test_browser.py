"""The page, used in Chromium."""

import os
import shutil
import time
from importlib.util import find_spec

import pytest

from tests.helpers import lacks
from tests.tools.explore.pages import KERNELS, MARKUP, ODD_KERNEL, ODD_NAME, REFUSED, SOFTMAX, Page

SOURCE, MIDDLE, LAST = 0, 1, -1
LEFT, RIGHT = "\ue012", "\ue014"


class Tab:
    def __init__(self, driver):
        self.driver = driver

    def open(self, page):
        self.visit(page.path.as_uri())

    def visit(self, url):
        self.driver.get("about:blank")
        self.driver.get(url)

    def resize(self, width):
        size = {"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def wait_for(self, condition):
        deadline = time.monotonic() + 20
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def view(self):
        """Each pane's title and the rows in it that can be seen, with their colours."""
        return self.driver.execute_script("""return [...document.querySelectorAll(".pane")].map((pane) => {
            const box = pane.querySelector(".scroller").getBoundingClientRect();
            const isSeen = ({top}) => box.top <= top && top < box.bottom;
            const rows = [...pane.querySelectorAll(".row")]
                .filter((row) => isSeen(row.getBoundingClientRect()))
                .map((row) => row.className + row.textContent);
            return [pane.style.order, [...pane.classList].sort(), ...rows];
        }).sort()""")

    def are_across(self, selector, pane):
        """Whether each lies between the pane's left and right edges, and the window's."""
        script = """const box = arguments[1].getBoundingClientRect();
            return arguments[0].map((node) => node.getBoundingClientRect())
                .map(({left, right}) => box.left <= left && right <= Math.min(box.right, innerWidth))"""
        return self.driver.execute_script(script, self.all(selector, pane), self.all(".scroller", pane)[0])

    def all(self, selector, pane=None):
        within = self.driver if pane is None else self.all(".pane")[pane]
        return within.find_elements("css selector", selector)

    def texts(self, selector, pane=None):
        script = (
            "return [...arguments[0].querySelectorAll(arguments[1])].map((node) => node.textContent.trim())"
        )
        return self.driver.execute_script(
            script, self.all("html")[0] if pane is None else self.all(".pane")[pane], selector
        )

    def click(self, selector, text, pane=None):
        at = next(at for at, own in enumerate(self.texts(selector, pane)) if text in own)
        self.all(selector, pane)[at].click()

    def press(self, keys):
        self.driver.switch_to.active_element.send_keys(keys)

    def in_view(self, selector, pane):
        script = """const rows = [...arguments[1].querySelectorAll(arguments[0])];
            const box = arguments[1].getBoundingClientRect();
            const isSeen = ({top}) => box.top <= top && top < box.bottom;
            return rows.filter((row) => isSeen(row.getBoundingClientRect())).map((row) => row.textContent)"""
        return "\n".join(self.driver.execute_script(script, selector, self.all(".scroller", pane)[0]))

    def titles(self):
        headings = sorted(self.all(".bar h2"), key=lambda heading: heading.rect["x"])
        return [heading.get_property("textContent") for heading in headings]


@pytest.fixture(scope="module")
def driver():
    browser, program = shutil.which("chromium"), shutil.which("chromedriver")
    if not (browser and program and find_spec("selenium")):
        lacks("Debian's chromium and chromium-driver, and selenium (the browser extra)")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = browser
    for flag in ("gpu", "quic", "background-networking", "component-update", "sync", "dev-shm-usage"):
        options.add_argument(f"--disable-{flag}")
    options.add_argument("--headless=new")
    options.add_argument("--no-first-run")
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # Chromium's sandbox does not start as root.
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(program)) as chrome:
        yield chrome


@pytest.fixture(scope="module")
def softmax(driver, tmp_path_factory):
    return Page(tmp_path_factory.mktemp("page") / "page.html", SOFTMAX, "ptx")


@pytest.fixture
def tab(driver, softmax):
    tab = Tab(driver)
    tab.resize(1500)
    tab.open(softmax)
    yield tab
    assert driver.get_log("browser") == []


def test_a_source_line_lights_up_and_scrolls_to_what_it_became(tab):
    assert tab.titles() == ["softmax.cube", "inline", "PTX"]
    assert "sub.rn.f32" not in tab.in_view(".row", LAST)
    tab.click(".row", "%shifted = sub", SOURCE)
    assert "sub %v" in tab.in_view(".lit", MIDDLE)
    assert tab.in_view(".lit", LAST).split()[0] == "sub.rn.f32"
    tab.press("\ue00c")  # Escape
    assert tab.all(".lit") == []


def test_final_code_leads_back_to_its_line_and_its_call(tab):
    tab.all(".scroller", LAST)[0].send_keys("/")
    tab.press("st.shared")
    assert tab.in_view(".exact", SOURCE).strip() == "store %scratch[%unit], %value"
    tab.all(".scroller", SOURCE)[0].send_keys("n")
    assert "%row_top = call" in tab.in_view(".lit", SOURCE)
    assert "%row_sum = call" not in "".join(tab.texts(".lit", SOURCE))


def test_a_pass_shows_its_changes_and_quiet_ones_are_folded(tab):
    tab.click(".stage", "prove-bounds")
    assert set(tab.texts(".removed .word", MIDDLE)) == {"padded"}
    assert set(tab.texts(".added .word", MIDDLE)) == {"inbounds"}
    tab.press("d")
    assert tab.all(".removed, .added") == []
    quiet = tab.all("details .stage")[0]
    assert not quiet.is_displayed()
    tab.all("summary")[0].click()
    quiet.click()
    assert tab.texts(".facts", MIDDLE)[0].endswith("no change")


def test_the_keys_reach_everything(tab):
    tab.press("p]")
    assert tab.titles() == ["softmax.cube", "inline", "guard-accesses", "PTX"]
    tab.press("c")
    assert "load %x[%i]" in tab.in_view(".exact", SOURCE)
    tab.press("hx")
    assert tab.titles() == ["softmax.cube", "guard-accesses", "PTX"]
    tab.press("hj")
    assert tab.texts(".exact", SOURCE) == ["%old = load %top"]
    narrow = tab.all(".pane")[SOURCE].rect["width"]
    tab.press("w")
    assert tab.all(".pane")[SOURCE].rect["width"] > 2 * narrow
    light = tab.all("body")[0].value_of_css_property("background-color")
    tab.press("t?")
    assert tab.all("body")[0].value_of_css_property("background-color") != light
    assert tab.all("dialog")[0].is_displayed()


def test_a_reload_and_a_copied_url_show_the_same_view(tab):
    tab.click(".stage", "prove-bounds")
    tab.press("p]dt")
    tab.click(".row", "%row_top = call", SOURCE)
    tab.press("w/")
    tab.press("@c")
    tab.wait_for(lambda: "find=%40c" in tab.driver.current_url)
    view, url, theme = tab.view(), tab.driver.current_url, tab.all("html")[0].get_attribute("data-theme")
    assert len(view) == 4 and "lit" in str(view)
    for again in tab.driver.refresh, lambda: tab.visit(url):
        again()
        assert tab.view() == view
        assert tab.all("html")[0].get_attribute("data-theme") == theme


def test_back_and_forward_go_through_stages_and_clicks(tab):
    views = [tab.view()]
    for step in (".stage", "prove-bounds"), (".row", "%shifted = sub", SOURCE):
        tab.click(*step)
        views.append(tab.view())
    tab.driver.back()
    tab.wait_for(lambda: tab.view() == views[1])
    tab.driver.back()
    tab.wait_for(lambda: tab.view() == views[0])
    tab.driver.forward()
    tab.driver.forward()
    tab.wait_for(lambda: tab.view() == views[2])


def test_a_url_of_another_compile_opens_what_it_can(tab, softmax):
    tab.visit(
        f"{softmax.path.as_uri()}#pane=browsing_x.-4.9999_77-legalize.cube&pane=source_0_gone&lit=9.9.9"
    )
    assert tab.titles() == ["legalize"]
    tab.visit(f"{softmax.path.as_uri()}#pane=%&theme=x&lit=")
    assert tab.titles() == ["softmax.cube", "inline", "PTX"]


def test_a_narrow_window_shows_the_changed_words(tab, tmp_path):
    tab.resize(1024)
    tab.click(".stage", "prove-bounds")
    assert set(tab.are_across(".word", MIDDLE)) == {True}
    assert tab.are_across(".scroller", LAST) == [True]
    name = "x" * 150
    (tmp_path / "k.cube").write_text(
        f"kernel @k(%{name}: mut buffer<f32>) cube_dim(1) {{\nstore %{name}[0], 1\n}}"
    )
    tab.open(Page(tmp_path / "page.html", tmp_path / "k.cube", "msl"))
    assert tab.texts(".word", MIDDLE) == ["padded"]
    assert tab.are_across(".word", MIDDLE) == [True]


def test_the_arrows_scroll_sideways_and_then_leave_the_pane(tab):
    source = tab.all(".scroller", SOURCE)[0]
    source.send_keys(RIGHT)
    assert source.get_property("scrollLeft") > 0 and tab.texts(".active h2") == ["softmax.cube"]
    tab.press(LEFT)
    assert source.get_property("scrollLeft") == 0
    tab.press("l" + LEFT)
    assert tab.texts(".active h2") == ["softmax.cube"]


def test_find_is_red_only_where_nothing_matches(tab):
    tab.press("/")
    tab.press("inbounds")
    assert tab.all("#find.missing")
    tab.click(".stage", "prove-bounds")
    assert not tab.all("#find.missing")
    tab.all(".bar", LAST)[0].click()
    assert tab.all("#find.missing")


def test_a_python_call_lights_its_copy_and_remarks_follow_their_lines(tab, tmp_path):
    tab.open(Page(tmp_path / "page.html", KERNELS, "ptx", "--kernel", "softmax"))
    tab.all(".scroller", SOURCE)[0].send_keys("/")
    tab.press("p = c")
    assert "bar.sync" in tab.in_view(".lit", LAST)
    shown = " ".join(tab.in_view(".row", SOURCE).split())
    assert "max(top, x[base + c]) this load keeps its bounds check" in shown
    tab.all(".scroller", SOURCE)[0].send_keys("r")
    assert tab.all(".remark") == []


def test_a_long_stage_draws_only_the_rows_in_view(tab, tmp_path):
    (tmp_path / "k.cube").write_text(
        "kernel @k(%x: mut buffer<f32>) cube_dim(1) {\n"
        "unroll for %i in range(0, 600) { store %x[%i], 1.0 }\nstore %x[0], 7.5\n}"
    )
    tab.open(Page(tmp_path / "page.html", tmp_path / "k.cube", "msl"))
    tab.click(".row", "7.5", SOURCE)
    assert "7.5" in tab.in_view(".lit", LAST)
    assert len(tab.all(".row", LAST)) < 100


def test_an_error_leads_to_its_line(tab, tmp_path):
    (tmp_path / "k.cube").write_text(REFUSED)
    tab.open(Page(tmp_path / "page.html", tmp_path / "k.cube", "msl", status=1))
    assert tab.titles() == ["k.cube", "inline", "errors"]
    tab.click(".row", "error:", LAST)
    assert tab.texts(".exact", SOURCE) == ["%x: f64 = cast 1: i32"]


def test_markup_in_the_input_is_shown_as_text(tab, tmp_path):
    (tmp_path / ODD_NAME).write_text(ODD_KERNEL, encoding="utf-8")
    tab.open(Page(tmp_path / "page.html", tmp_path / ODD_NAME, "msl"))
    assert tab.texts("h1") == tab.titles()[:1] == [ODD_NAME]
    assert f"// {MARKUP}" in tab.texts(".row", SOURCE)
    assert tab.all("img, b") == []
