"""Random stores, and an oracle that shares no code with the engine."""

from hypothesis import strategies as st

from testbed.builders import images

REPOSITORIES = st.sampled_from(["app", "app/nested", "web", "other/app"])
LAYERS = [images.layer(n, 10 + 40 * n) for n in range(6)]


class Model:
    """A store as sets. A node is `(repository, digest)` or `(repository, tag)`."""

    def __init__(self):
        self.tags, self.manifests, self.layers, self.sizes = {}, {}, set(), {}
        self.subjects, self.young, self.young_data = {}, set(), set()

    def add_blob(self, repository, blob, young):
        if young and blob.digest not in self.sizes:
            self.young_data.add(blob.digest)
        self.sizes[blob.digest] = blob.size
        if repository:
            self._link((repository, blob.digest), young)
            self.layers.add((repository, blob.digest))

    def add(self, repository, tag, manifest, young):
        for child in manifest.children:
            self.add(repository, None, child, young)
        for blob in manifest.blobs:
            self.add_blob(repository, blob, young)
        self.add_blob(None, manifest, young)
        self.manifests[self._link((repository, manifest.digest), young)] = manifest
        if tag:
            self.tags[self._link((repository, tag), young)] = manifest.digest

    def _link(self, node, young):
        if young:
            self.young.add(node)
        return node

    def kept(self, references):
        used = {images.split(reference) for reference in references}
        kept = self.young | (used & self.tags.keys())
        kept |= {node for node in self.manifests if node[1] in {version for _, version in used}}
        kept |= {node for node in (*self.tags, *self.manifests) if node[0].startswith("other/")}
        while more := self._needed_by(kept, {version for _, version in used}) - kept:
            kept |= more
        return kept

    def _needed_by(self, kept, named):
        needed = {(node[0], self.tags[node]) for node in kept & self.tags.keys()}
        for node in kept & self.manifests.keys():
            needed |= {(node[0], digest) for digest in self.manifests[node].closure}
        anywhere = named | {name for _, name in kept}
        for repository, name in (*self.tags, *self.manifests):
            subject = (repository, self.subjects.get(name))
            if subject in kept or (subject not in self.manifests and subject[1] in anywhere):
                needed.add((repository, name))
        return needed


def fill(draw, root, grow_old):
    """Writes old things, then young ones. Returns the model, what could be named, and the old uploads' bytes."""
    model, pool, references, uploads = Model(), [], [], {False: [], True: []}
    for young in (False, True):
        for _ in range(draw(st.integers(0, 2) if young else st.integers(3, 12))):
            repository, tag = draw(REPOSITORIES), draw(st.sampled_from([None, "v1", "v2", "latest"]))
            shapes = ["image", "layer", "upload"] + ["again", "index", "referrer", "signature"] * bool(pool)
            shape = draw(st.sampled_from(shapes))
            if shape == "upload":
                uploads[young].append(images.write_upload(root, repository, b"12345"))
                continue
            if shape == "layer":
                blob, repository = draw(st.sampled_from(LAYERS)), tag and repository
                images.write_blob(root, blob, repository)
                model.add_blob(repository, blob, young)
                continue
            if shape == "image":
                layers = draw(st.lists(st.sampled_from(LAYERS), max_size=3))
                manifest = images.image(len(pool), layers, docker=draw(st.booleans()))
            elif shape == "index":
                manifest = images.index(*(m for _, m in draw(st.lists(st.sampled_from(pool), min_size=1, max_size=3))))
            else:
                home, manifest = draw(st.sampled_from(pool))
                if shape != "again":
                    repository, subject = draw(st.sampled_from([home, repository])), manifest
                    tag = images.referrer_tag(subject, ".sig") if shape == "signature" else None
                    manifest = images.image(tag) if tag else images.referrer(subject)
                    model.subjects[tag or manifest.digest] = subject.digest
            reference = f"{repository}:{tag}" if tag else repository
            references += [images.write(root, reference, manifest), *[reference] * bool(tag)]
            model.add(repository, tag, manifest, young)
            pool.append((repository, manifest))
        if not young:
            grow_old()
    return model, references, uploads


def stored_links(root):
    """Tags with what they hold, manifest links and layer links."""
    base = images.repository_path(root, "")
    tags, manifests, layers = {}, set(), set()
    for path in base.rglob("link"):
        repository, _, rest = str(path.relative_to(base)).partition("/_")
        if rest.endswith("/current/link"):
            tags[repository, path.parents[1].name] = path.read_text()
        elif not rest.startswith("manifests/tags/"):
            (layers if rest.startswith("layers/") else manifests).add((repository, path.read_text()))
    return tags, manifests, layers
