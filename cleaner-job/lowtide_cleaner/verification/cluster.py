"""One reading of the cluster, for who uses what and for what is expected."""

from lowtide.resources import Object, Resource
from lowtide_cleaner.cluster.cluster import Cluster
from lowtide_cleaner.cluster.reading import Reader
from lowtide_cleaner.inventory import Inventory
from lowtide_cleaner.planning.usage import Usage, Use
from lowtide_cleaner.verification.expectations import Expectations, Reference


class _ExpectingReader(Reader):
    def __init__(self, cluster: Cluster, inventory: Inventory) -> None:
        super().__init__(cluster, inventory.repositories)
        self.expectations = Expectations(cluster.config.registry.url, cluster.profiles)

    def _add(self, resource: Resource, obj: Object) -> None:
        super()._add(resource, obj)
        self.expectations.see(resource.kind, self._kinds[resource], obj)


def read_cluster(cluster: Cluster, inventory: Inventory) -> tuple[Usage, dict[Reference, list[Use]]]:
    reader = _ExpectingReader(cluster, inventory)
    reader.list_all()
    return reader.usage(), reader.expectations.references()
