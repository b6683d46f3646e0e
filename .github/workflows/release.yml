name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

concurrency:
  group: release-${{ github.ref }}

defaults:
  run:
    shell: bash

env:
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  # Before the tests, so that a wrong tag or setting fails in seconds.
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      contents: read
    steps:
      - name: Check the registry
        run: |
          if [[ -z $REGISTRY ]]; then
            echo "::error::The repository variable REGISTRY is not set. Set it to HOST/OWNER under Settings > Secrets and variables > Actions."
            exit 1
          fi
          if [[ ! $REGISTRY =~ ^[a-z0-9.-]+(:[0-9]+)?(/[a-z0-9._-]+)*$ ]]; then
            echo "::error::The repository variable REGISTRY must be HOST/OWNER in lower case, with no scheme or final slash."
            exit 1
          fi
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the version
        shell: python
        run: |
          import os, pathlib, re, sys, tomllib

          tag = os.environ["GITHUB_REF_NAME"]
          project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]
          chart = pathlib.Path("deploy/chart/Chart.yaml").read_text()
          fields = dict(re.findall(r"""(?m)^(version|appVersion): *["']?([^\s"']+)""", chart))
          versions = {"version in pyproject.toml": project["version"], "version in Chart.yaml": None}
          versions |= {f"{field} in Chart.yaml": version for field, version in fields.items()}
          wrong = {place: version for place, version in versions.items() if tag != f"v{version}"}
          for place, version in wrong.items():
              print(f"::error::The tag is {tag}, but {place} is {version or 'missing'}.")
          sys.exit(bool(wrong))

  ci:
    needs: check
    permissions:
      contents: read
    uses: ./.github/workflows/ci.yml

  # A job of its own, so that the build's dependencies never run beside a token that can write.
  wheel:
    needs: ci
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: make setup
      - run: .venv/bin/hatchling build --target wheel --directory dist
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl
          if-no-files-found: error

  image-and-chart:
    needs: wheel
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: docker/setup-qemu-action@v3
        with:
          platforms: arm64
      - uses: docker/setup-buildx-action@v3
      - name: Package the chart, pointing at the image
        run: |
          export IMAGE="$REGISTRY/lockstep" VERSION="${GITHUB_REF_NAME#v}"
          yq --inplace '.image.repository = strenv(IMAGE) | .image.tag = strenv(VERSION)' deploy/chart/values.yaml
          helm package deploy/chart --destination dist
      - name: Log in
        env:
          USERNAME: ${{ vars.REGISTRY_USERNAME || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          helm registry login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
      - name: Publish the image
        env:
          PLATFORMS: ${{ vars.PLATFORMS || 'linux/amd64' }}
        run: |
          docker buildx build --file deploy/Dockerfile --platform "$PLATFORMS" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.version=${GITHUB_REF_NAME#v}" \
            --tag "$REGISTRY/lockstep:${GITHUB_REF_NAME#v}" --push .
      # Under charts/, or it would replace the image, which has the same name and tag.
      - name: Publish the chart
        run: helm push dist/*.tgz "oci://$REGISTRY/charts"

  release:
    needs: image-and-chart
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: wheel
          path: dist
      - name: Create the release, with the wheel
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          version=${GITHUB_REF_NAME#v}
          flags=()
          [[ $version != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" dist/*.whl --verify-tag --title "Lockstep $version" "${flags[@]}" --notes-file - <<NOTES
          - Image: \`$REGISTRY/lockstep:$version\`
          - Chart: \`oci://$REGISTRY/charts/lockstep\`, version \`$version\`
          - [Changes]($GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/CHANGELOG.md)
          NOTES
