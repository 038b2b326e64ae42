"""One reading of the cluster, for who uses what and for what is expected."""

from lowtide.resources import CORE_WORKLOADS, Object
from lowtide_cleaner.cluster.cluster import Cluster
from lowtide_cleaner.cluster.reading import Reader
from lowtide_cleaner.cluster.sources import Source
from lowtide_cleaner.inventory import Inventory
from lowtide_cleaner.planning.usage import Usage, Use
from lowtide_cleaner.verification.expectations import Expectations, Reference


def read_cluster(cluster: Cluster, inventory: Inventory) -> tuple[Usage, dict[Reference, list[Use]]]:
    expectations = Expectations(cluster.config.registry.url, cluster.profiles)

    def expect(source: Source, obj: Object) -> None:
        # Any other kind may name an image that is yet to be built. In another cluster, a host's name means another.
        if source.kinds or source.resource in CORE_WORKLOADS:
            expectations.see(source.resource.kind, source.kinds, obj)

    reader = Reader(cluster, inventory.repositories, on_object=expect)
    reader.list_all()
    return reader.usage(), expectations.references()
