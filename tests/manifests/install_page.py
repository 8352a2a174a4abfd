"""The code blocks of docs/install.md."""

import re

from tests.manifests.files import ROOT

PAGE = (ROOT / "docs/install.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def block(language, containing):
    (found,) = (text for text in blocks(language) if containing in text)
    return found
