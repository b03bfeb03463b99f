import html
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from recordings import mixed, write_audio, write_table

from anica_ext import separate
from anica_ext.report.overview import Overview

SOURCES, MIXTURE = mixed()


def test_names_stay_text(tmp_path):
    name = "<img src=x onerror=alert(1)>{{7*7}}"
    separate(write_table(tmp_path / "<script>&.csv", f"{name},b,c", MIXTURE), tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text()
    assert html.escape(name) in page and "&lt;script&gt;&amp;.csv" in page
    assert "<script" not in page and "<img src=x" not in page


def test_overview_does_not_depend_on_the_blocks():
    tone = np.sin(np.arange(500_000) * np.pi / 2)[:, None]
    whole, pieces = Overview(len(tone), 1), Overview(len(tone), 1)
    whole.add(tone)
    for block in np.array_split(tone, 37):
        pieces.add(block)
    np.testing.assert_array_equal(whole.spectrogram(0), pieces.spectrogram(0))
    assert set(pieces.spectrogram(0).argmax(axis=0)) == {64}
    np.testing.assert_allclose(np.abs(pieces.envelope(0)), 1)


def test_page_is_self_contained(tmp_path):
    separate(write_audio(tmp_path / "mix.wav", MIXTURE), tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text()
    links = [link[:14] for link in re.findall(r'(?:src|href)="([^"]*)"', page)]
    assert sorted(links) == ["data:audio/wav"] * 6 + ["data:image/png"] * 6
    assert all(heading in page for heading in ("Mixing matrix", "Convergence", "can be trusted"))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_decodes_every_picture_and_excerpt(tmp_path):
    separate(write_audio(tmp_path / "mix.wav", MIXTURE), tmp_path)
    probe = tmp_path / "probe.html"
    probe.write_text(
        """<iframe src="report.html" onload="const page = this.contentDocument;
        document.title = [...[...page.images].map(image => image.naturalWidth),
                          ...[...page.querySelectorAll('audio')].map(audio => audio.duration)]"></iframe>"""
    )
    flags = (
        "--headless --disable-gpu --disable-background-networking --disable-component-update --no-first-run"
    )
    flags += " --allow-file-access-from-files --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", probe.as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert re.search("<title>(.*)</title>", page)[1].split(",") == ["400"] * 6 + ["0.375"] * 6
