# Publishes both images, the chart and the wheel for a tag such as v0.2.0. docs/development.md says what it needs.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  IMAGE_PREFIX: ${{ vars.IMAGE_PREFIX }}

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    outputs:
      version: ${{ steps.version.outputs.version }}
      registry: ${{ steps.version.outputs.registry }}
    steps:
      - uses: actions/checkout@v4
      - name: Compare the tag with the version
        id: version
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -qxF "version = \"$version\"" pyproject.toml || { echo "pyproject.toml has another version"; exit 1; }
          test -n "$IMAGE_PREFIX" || { echo "Set the repository's variable IMAGE_PREFIX"; exit 1; }
          printf 'version=%s\nregistry=%s\n' "$version" "${IMAGE_PREFIX%%/*}" >>"$GITHUB_OUTPUT"
      - run: make lint test-unit

  images:
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      matrix:
        image: [job, webhook]
    steps:
      - uses: actions/checkout@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ${{ needs.check.outputs.registry }}
          username: ${{ secrets.REGISTRY_USERNAME }}
          password: ${{ secrets.REGISTRY_PASSWORD }}
      - uses: docker/build-push-action@v6
        with:
          context: .
          file: Dockerfile.${{ matrix.image }}
          platforms: linux/amd64,linux/arm64
          push: true
          tags: ${{ env.IMAGE_PREFIX }}/lowtide-${{ matrix.image }}:${{ needs.check.outputs.version }}

  # Last, so that no published chart names an image that is not there.
  packages:
    needs: [check, images]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: docker/login-action@v3
        with:
          registry: ${{ needs.check.outputs.registry }}
          username: ${{ secrets.REGISTRY_USERNAME }}
          password: ${{ secrets.REGISTRY_PASSWORD }}
      - run: make dist
      - run: .tools/bin/helm push dist/*.tgz "oci://$IMAGE_PREFIX/charts"
      - run: gh release create "$GITHUB_REF_NAME" dist/*.whl dist/*.tgz --verify-tag --notes-file CHANGELOG.md
        env:
          GH_TOKEN: ${{ github.token }}
