"""The manifests that come with Lowtide."""

from pathlib import Path

from lowtide.resources import Resource

# A wheel holds them in this package. An editable install runs from the checkout, which has them at its top.
_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE / "manifests" if (_PACKAGE / "manifests").is_dir() else _PACKAGE.parents[1] / "manifests"


def files(*folders: str) -> dict[str, str]:
    """The text of each file in these folders, by its path below `manifests/`."""
    paths = [path for folder in folders for path in sorted((_ROOT / folder).rglob("*")) if path.is_file()]
    return {str(path.relative_to(_ROOT)): path.read_text(encoding="utf-8") for path in paths}


def crd(resource: Resource) -> str:
    return (_ROOT / f"chart/crds/{resource.plural}.yaml").read_text(encoding="utf-8")
