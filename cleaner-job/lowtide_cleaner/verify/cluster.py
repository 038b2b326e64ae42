"""One reading of the cluster, for who uses what and for what is expected."""

from lowtide.image_names import ImageRef
from lowtide.resources import CORE_WORKLOADS, Object
from lowtide_cleaner.cluster.cluster import Cluster
from lowtide_cleaner.cluster.usage.reader import Reader
from lowtide_cleaner.cluster.usage.sources import Source
from lowtide_cleaner.model.inventory import Inventory
from lowtide_cleaner.planning.references.stored import Tags
from lowtide_cleaner.planning.usage import Usage, Use
from lowtide_cleaner.verify.expectations import Expectations


def read_cluster(cluster: Cluster, inventory: Inventory, held: Tags) -> tuple[Usage, dict[ImageRef, list[Use]]]:
    expectations = Expectations(cluster.config.registry.url, cluster.profiles, inventory.repositories)

    def expect(source: Source, obj: Object) -> None:
        # Any other kind may name an image that is yet to be built. In another cluster, a host's name means another.
        if source.kinds or source.resource in CORE_WORKLOADS:
            expectations.see(source.resource.kind, source.kinds, obj)

    reader = Reader(cluster, inventory, held, on_object=expect)
    reader.list_all()
    return reader.usage(), expectations.references()
