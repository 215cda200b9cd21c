from deepergnn.shipped import RECIPES, STUDIES


def recipes(name: str | None = None, /) -> None:
    """List the recipes and studies that come with deepergnn, or print one.

    Args:
        name: The recipe or study to print, as TOML.
    """
    if name is not None:
        shelf = STUDIES if name in STUDIES.files() else RECIPES
        print(shelf.locate(name).read_text("utf-8"), end="")
        return
    for heading, shelf in (("train --recipe NAME", RECIPES), ("\nstudy NAME", STUDIES)):
        print(heading)
        for each, description in shelf.descriptions().items():
            print(f"  {each:<24} {description}")
