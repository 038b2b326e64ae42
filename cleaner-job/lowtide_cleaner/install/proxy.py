"""The registry's proxy variables, by which the cleaner too reaches a bucket or a chat outside the cluster."""

from lowtide_cleaner.install.container import Container
from lowtide_cleaner.install.site import Part

_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


def proxy_parts(container: Container, notes: list[str]) -> list[Part]:
    env: list[object] = []
    taken = []
    for name, value in sorted(container.variables(lambda name: name.upper() in _VARIABLES).items()):
        if key := container.secret_behind(name):
            env.append({"name": name, "valueFrom": {"secretKeyRef": {"name": key.name, "key": key.key}}})
        elif "@" in value:
            notes.append(
                f"The registry's {name} holds a password, so the cleaner does not get it. If it needs that proxy, "
                "have the registry take the whole variable from a Secret, and run `lowtide init` again."
            )
            continue
        else:
            env.append({"name": name, "value": value})
        taken.append(name)
    return [Part(("Proxy", f"as the registry's {', '.join(taken)}"), container={"env": env})] if env else []
