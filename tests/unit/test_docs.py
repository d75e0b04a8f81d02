import re

from manual import DOCS, pages


def test_generated_pages_are_current():
    assert [str(page) for page, text in pages().items() if page.read_text() != text] == [], "Run `make docs`."


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text().lower(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}


def test_the_readme_links_every_page_and_every_link_leads_somewhere():
    readme = DOCS.parent / "README.md"
    assert set(re.findall(r"\(docs/([\w-]+\.md)\)", readme.read_text())) == {page.name for page in DOCS.glob("*.md")}
    for page in [readme, *DOCS.glob("*.md")]:
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists() and (not anchor or anchor in anchors(linked)), f"{page.name}: {target}#{anchor}"


def test_the_readme_shows_the_inventory_that_ships():
    assert (DOCS.parent / "jetsons.ini").read_text() in (DOCS.parent / "README.md").read_text()
