"""YAML that kubectl, and we ourselves, read back as exactly what was meant."""

import re
import sys

import yaml

from servesmith.cli.output import printable
from servesmith.core.models import Json


class _Dumper(yaml.SafeDumper):
    """Quotes whatever any YAML parser might take for something other than text."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        plain = re.fullmatch(r"(?i)(?!(y|n|yes|no|on|off|true|false|null)$)[a-z/][\w./:@-]*", text)
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if plain else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def show_yaml(*documents: Json) -> None:
    text = yaml.dump_all(
        documents, None, _Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize
    )
    # Whatever could reorder a terminal's text is within double quotes, where an escape means it.
    sys.stdout.buffer.write(printable(text).encode())  # UTF-8, whatever the locale.
