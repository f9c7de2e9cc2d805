"""The report in Chromium, and the table for LaTeX."""

import io
import json
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hca_flows import compare, evaluate, run, sweep
from hca_flows.report.tables import latex_table
from hca_flows.summary import HEADLINE
from support import hca, load, make_dataset, program, save, scene

HOSTILE = "=1+<img src=x onerror=alert(1)>#%20'\"&"
QUICK = {"method": "plugins:Contrast"}


def open_page(browser, path="out/report.html", width=1280):
    page, problems = browser.new_page(offline=True, viewport={"width": width, "height": 800}), []
    for event in "pageerror", "dialog", "requestfailed":
        page.on(event, lambda what: problems.append(what))
    page.goto(Path(path).absolute().as_uri())
    return page, problems


def names_on(page):
    return page.locator("article h3 span").all_inner_texts()


def shown(locator):
    """Its pixels, on a grid of 10 × 10."""
    picture = Image.open(io.BytesIO(locator.locator("canvas").screenshot())).convert("RGB")
    return np.array(picture.resize((10, 10), Image.NEAREST), dtype=int)


def assert_all_drawn(page, count):
    page.wait_for_function("() => !document.querySelector('#rows .frame:empty')")
    assert page.locator("#rows canvas").count() == count


def test_scores_and_hostile_names(dataset, browser):
    for number in range(4):
        mask = scene(number)[1]
        save(f"{HOSTILE}/{number:04}.png", mask)
        save(f"other/{number:04}.png", ~mask if number == 2 else np.roll(mask, 3))
    for folder in dataset / "images", dataset / "masks", Path(HOSTILE), Path("other"):
        (path,) = folder.glob("0002.*")
        path.rename(path.with_stem(HOSTILE))
    evaluate([HOSTILE, "other"], dataset, "out")

    page, problems = open_page(browser)
    assert page.locator("#scores tbody th").all_inner_texts() == [HOSTILE, "other"]
    assert page.locator("#scores tbody tr").first.locator(".best").count() == len(HEADLINE)
    assert page.locator("#differences tbody th").all_inner_texts() == ["other"]
    assert names_on(page)[0] == f"{HOSTILE}.png"
    page.select_option("#sort", label="name")
    assert names_on(page)[:2] == ["0000.png", "0001.png"]
    assert_all_drawn(page, 4 * 3)
    assert problems == []
    assert Path("out/report/pr.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(("level", "stated"), [(255, "auto"), (1, "auto"), (0, "dark"), (7, [7])])
def test_errors_are_in_colour_however_the_masks_are_written(browser, level, stated):
    columns = np.indices((90, 120))[1]
    for number in range(14):  # more than the page holds pictures of
        save(f"photos/{number}.png", np.full((90, 120, 3), number, np.uint8))
        save(f"maps/{number}.png", (columns >= 24) & (columns < 72))
        mask = (columns >= 48) & (columns < 96) & (np.indices((90, 120))[0] > 5)
        save(f"masks/{number}.png", np.where(mask, level, 255 * (level == 0)).astype(np.uint8))
    evaluate("maps", "masks", "out", images="photos", mask_foreground=stated)
    page, problems = open_page(browser)
    none, extra, right, missed, _ = shown(page.locator("article").last.locator("figure").last)[
        5, 1::2
    ]
    assert none.max() < 20 and right.min() > 140 and np.ptp(right) < 10
    assert (extra.argmax(), missed.argmax(), problems) == (0, 2, [])


def test_a_click_opens_an_image_and_the_keys_move_on(dataset, browser):
    run(dataset / "images", "out", method="hca-dino", settings={"sca.steps": 7})
    page, problems = open_page(browser, width=390)
    assert page.locator("article").first.locator("b").all_inner_texts() == ["photo", "cut-out"]
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    first, second, *_ = names_on(page)
    page.locator("article button").nth(1).click()
    assert page.inner_text("#large-name") == first
    stages = page.locator("#stages figcaption").all_inner_texts()
    assert stages == ["superpixels 200", "prior", "sca 200", "sca 300", "sca 600", "cca"]
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowDown")
    assert (page.inner_text("#large-name"), page.inner_text("[aria-pressed=true]")) == (
        second,
        "overlay",
    )
    page.keyboard.press("Escape")
    assert not page.is_visible("#large")
    page.click("#made summary")
    assert "sca.steps\n7" in page.inner_text("#made") and "torch" in page.inner_text("#made")
    assert problems == []


def test_every_image_can_be_reviewed_filtered_and_run_again(browser):
    rows = ["path,mask,kind"]
    for number in range(180):
        photo, mask = scene(number, (24, 32))
        name = f"{'ab'[number % 2]}/{number}, x.png"
        save(f"photos/{name}", photo)
        save(f"masks/{name}", mask if number % 3 else np.roll(mask, 8))
        rows.append(f'"photos/{name}","masks/{name}",{"plain" if number % 3 else "moved"}')
    Path("list.csv").write_text("\n".join(rows))
    run("list.csv", "out", **QUICK)
    page, problems = open_page(browser)
    page.check("#reverse")
    assert_all_drawn(page, 24 * 3)

    page.select_option("#group", "kind")
    plain, moved = (row.split("\t") for row in page.locator("#groups tbody tr").all_inner_texts())
    assert (plain[:2], moved[:2]) == (["plain", "120"], ["moved", "60"])
    assert float(plain[2]) > 0.8 > 0.5 > float(moved[2])
    page.select_option("#add-filter", "folder")
    page.select_option("#add-filter", "IoU")
    page.get_by_label("IoU to").fill("0.6")
    assert page.inner_text("#selection").startswith("30 selected")
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as("elsewhere/selection.csv")
    again = run("elsewhere/selection.csv", "again", **QUICK)
    assert (again.images, again.scored, problems) == (30, 30, [])
    assert again.metrics["plugins:Contrast"]["iou"] < 0.5


def test_photos_that_a_browser_cannot_open_get_previews(browser):
    for number in range(20):
        save(f"photos/{number}.{'tif' if number else 'jpg'}", scene(number)[0])
    with zipfile.ZipFile("more.zip", "w") as archive:
        archive.write("photos/0.jpg", "zipped.jpg")
    assert run(["photos", "more.zip"], "out", **QUICK).written == 21
    assert len(list(Path("out/report/photos").rglob("*.jpg"))) == 20
    assert not run(["photos", "more.zip"], "out", method="sf").outdated
    page, problems = open_page(browser)
    assert_all_drawn(page, 21 * 2)
    assert problems == []


def test_a_page_that_was_moved_or_sent_alone_still_shows_images(dataset, browser):
    run(dataset, "out", **QUICK)
    shutil.move("out", "deep/er/out")
    assert_all_drawn(open_page(browser, "deep/er/out/report.html")[0], 4 * 3)
    shutil.move("deep/er/out/report.html", "alone.html")
    shutil.rmtree(dataset)
    assert_all_drawn(open_page(browser, "alone.html")[0], 4 * 3)


def test_two_runs_are_compared_without_masks(dataset, browser):
    run(dataset / "images", "first", **QUICK)
    for number in range(4):
        save(f"second/{number:04}.png", np.roll(load(f"first/{number:04}.png"), 20 * (number == 2)))
    summary = compare(["first", "second"], "out", images=dataset)
    assert 0.75 < summary.agreement < 0.9 and not summary.metrics
    page, problems = open_page(browser)
    assert names_on(page)[0] == "0002.jpg"
    changed, same = (shown(page.locator("article").nth(n).locator("figure").last) for n in (0, 1))
    assert np.ptp(changed, axis=2).max() > 150 > 60 > np.ptp(same, axis=2).max()
    printed = hca("compare", "--maps", "first", "--maps", "first/../second").stdout
    assert f"Mean agreement: {summary.agreement:.3f}" in printed and problems == []


def test_a_sweep_without_masks_shows_the_most_changed_image_first(dataset, browser):
    save(dataset / "images/flat.png", np.full((40, 40, 3), 90, np.uint8))
    steep = {"finish.steepness": 12}
    done = sweep(
        dataset / "images", {"finish.midpoint": [0.01, 0.9]}, "out", method="sf", settings=steep
    )
    *changed, flat = done.details.ratings
    assert flat == 1 > max(changed)
    page, _ = open_page(browser)
    assert page.locator("#sort option").first.inner_text() == "agreement, lowest first"
    assert names_on(page)[0] == f"{np.argmin(changed):04}.jpg"
    assert_all_drawn(page, 5 * 3)


def test_latex_escapes_names():
    table = latex_table({"": {r"[a_b] & \input{x} 5%": {"iou": 0.5}}}, ["iou"]).decode()
    assert r"{[}a\_b{]} \& \textbackslash{}input\{x\} 5\% & 0.500" in table


@pytest.mark.parametrize("command", [["eval", "--config"], ["nightly", "--once"]])
def test_several_datasets_give_a_papers_table_that_compiles(command):
    for name in "A", "B":
        make_dataset(name, 2)
    Path("suite.toml").write_text(
        "out = 'out'\nmetrics = ['mae', 'mean_f']\n[methods.sf]\n"
        f"[datasets.A_1]\nimages = 'A'\nmaps.{json.dumps(HOSTILE)} = 'A/masks'\n"
        "[datasets.B]\nimages = 'B'\n"
    )
    hca(*command, "suite.toml")
    *_, datasets, _, header, _, ours, theirs, _, _ = Path("out/table.tex").read_text().splitlines()
    assert datasets == r" & \multicolumn{2}{c}{A\_1} & \multicolumn{2}{c}{B} \\"
    assert (header.count("MAE"), header.count(r"mean\_f"), ours.count(" & ")) == (2, 2, 4)
    assert r"& \textbf{0.000} &" in theirs and theirs.endswith(r"& -- & -- \\")
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{out/table}\end{document}"
    )
    subprocess.run([program("pdflatex"), "-halt-on-error", "paper.tex"], check=True, timeout=60)
    assert Path("paper.pdf").exists()
