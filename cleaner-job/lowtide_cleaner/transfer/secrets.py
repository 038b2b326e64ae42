"""A Secret as a Job's Pod mounts it: a file for each key."""

from pathlib import Path

from lowtide import documents
from lowtide.errors import ConfigError
from lowtide_cleaner.registry import credentials
from lowtide_cleaner.registry.credentials import Login
from lowtide_cleaner.registry.http import basic, bearer

CA_ADVICE = "Put its CA under ca.crt in the source's Secret"


class Secret:
    """Without a `name`, it holds nothing."""

    def __init__(self, folder: Path, name: str | None) -> None:
        self._folder, self._name = folder, name

    def __str__(self) -> str:
        return f"the Secret {self._name}"

    @property
    def ca_file(self) -> Path | None:
        return self._file("ca.crt")

    def login(self, url: str, any_host: bool = False) -> Login | None:
        """For a registry. An account that is stored for one host goes to no other, unless `any_host` says so."""
        if file := self._file(".dockerconfigjson"):
            find = credentials.in_secret if any_host else credentials.for_host
            return find(documents.read_bytes(file), url, f"The Secret {self._name}")
        login = self._password()
        if self._name and not (login or self.ca_file):
            raise ConfigError(f"The Secret {self._name} needs .dockerconfigjson, or `username` and `password`.")
        return login

    def headers(self, url: str) -> dict[str, str]:
        """For a server that is no registry."""
        if token := self.token():
            return token
        if self._name and not (self._password() or self.ca_file or self._file(".dockerconfigjson")):
            raise ConfigError(f"The Secret {self._name} needs the key `token`, or `username` and `password`.")
        return basic(self.login(url))

    def token(self) -> dict[str, str]:
        return {} if (token := self._line("token")) is None else bearer(token.strip(), str(self))

    def _password(self) -> Login | None:
        name, password = self._line("username"), self._line("password")
        return None if name is None or password is None else (name, password)

    def _line(self, key: str) -> str | None:
        return credentials.first_line(file, str(self)) if (file := self._file(key)) else None

    def _file(self, key: str) -> Path | None:
        return file if self._name and (file := self._folder / key).exists() else None
