# Publishes images, charts and the ballast command for a tag such as v0.1.0.
#
# It needs the variable REGISTRY (a host and a path) and the secrets REGISTRY_USER and REGISTRY_PASSWORD.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: The tag is the version, and there is a registry
        run: |
          test "$GITHUB_REF_NAME" = "v$(yq .appVersion deploy/charts/ballast-agent/Chart.yaml)"
          : "${REGISTRY:?set the repository variable REGISTRY}"

  test:
    uses: ./.github/workflows/ci.yaml

  images:
    needs: [check, test]
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Log in
        env:
          LOGIN: ${{ secrets.REGISTRY_USER }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: printenv PASSWORD | docker login "${REGISTRY%%/*}" --username "$LOGIN" --password-stdin
      - name: Build, try and push
        env:
          ARCH: ${{ matrix.arch }}
        run: |
          for name in ballast-controller ballast-agent; do
            image=$REGISTRY/$name:${GITHUB_REF_NAME#v}-$ARCH
            docker build --file deploy/image/Dockerfile --target "$name" --tag "$image" .
            docker run --rm "$image" --version
            docker push "$image"
          done

  command:
    needs: [check, test]
    strategy:
      matrix:
        include:
          # The older Ubuntu links an older C library, which more machines have.
          - {platform: linux-amd64, runner: ubuntu-22.04}
          - {platform: linux-arm64, runner: ubuntu-22.04-arm}
          - {platform: macos-arm64, runner: macos-15}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: rustup toolchain install 1.95 --profile minimal && cargo +1.95 build --release --locked
      - name: Pack, with the daemons that the demo runs
        env:
          PLATFORM: ${{ matrix.platform }}
        run: tar -czf "ballast-${GITHUB_REF_NAME#v}-$PLATFORM.tar.gz" LICENSE -C target/release ballast ballast-controller ballast-agent
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: ballast-*.tar.gz

  publish:
    needs: [images, command]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - name: Log in
        env:
          LOGIN: ${{ secrets.REGISTRY_USER }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          printenv PASSWORD | docker login "${REGISTRY%%/*}" --username "$LOGIN" --password-stdin
          printenv PASSWORD | helm registry login "${REGISTRY%%/*}" --username "$LOGIN" --password-stdin
      - name: Join the images of both architectures, and push charts that point at them
        run: |
          version=${GITHUB_REF_NAME#v}
          for name in ballast-controller ballast-agent; do
            image=$REGISTRY/$name:$version
            docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
            yq --inplace '.image.registry = strenv(REGISTRY)' "deploy/charts/$name/values.yaml"
            helm package "deploy/charts/$name" --destination dist
            helm push "dist/$name-$version.tgz" "oci://$REGISTRY/charts"
          done
      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          (cd dist && sha256sum -- *gz >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
