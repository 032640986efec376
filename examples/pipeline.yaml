# Checksums and compresses this repository in eight shards, side by side, and then proves that the
# archives give the same files back.
#
#   go run ./cmd/troupe run --local examples/pipeline.yaml
#
# Tasks start in this file's directory. They write only to troupe-pipeline-UID in $TMPDIR or /tmp.
troupe: 1
jobs:
  list:
    command: |
      set -eu
      out=${TMPDIR:-/tmp}/troupe-pipeline-$(id -u)
      [ -d "$out" ] || mkdir -m 700 "$out"
      [ -O "$out" ] && [ ! -L "$out" ] || { echo "$out is somebody else's" >&2; exit 1; }

      cd ..
      find . \( -name .git -o -path ./bin -o -path ./dist -o -path ./troupe \) -prune -o -type f -print |
        sort >"$out/files"
      echo "found $(grep -c '' "$out/files") files in $PWD"

  pack:
    after: [list]
    completions: 8
    concurrency: 4
    command: |
      set -eu
      out=${TMPDIR:-/tmp}/troupe-pipeline-$(id -u)
      shard=$out/shard-$TROUPE_SLOT

      cd ..
      awk -v slot="$TROUPE_SLOT" 'NR % 8 == slot' "$out/files" >"$shard.files"
      tr '\n' '\0' <"$shard.files" | xargs -0 cksum >"$shard.sums"
      tar -czf "$shard.tar.gz" -T "$shard.files"
      echo "packed $(grep -c '' "$shard.files") files"

  verify:
    after: [pack]
    command: |
      set -eu
      out=${TMPDIR:-/tmp}/troupe-pipeline-$(id -u)
      copy=$(mktemp -d "$out/copy.XXXXXX")
      trap 'rm -rf "$copy"' EXIT

      cd "$copy"
      for archive in "$out"/shard-*.tar.gz; do
        shard=${archive%.tar.gz}
        tar -xzf "$archive"
        tr '\n' '\0' <"$shard.files" | xargs -0 cksum | cmp - "$shard.sums"
      done
      packed=$(cat "$out"/shard-*.tar.gz | wc -c)
      cat "$out"/shard-*.sums | awk -v packed="$packed" '
        { bytes += $2 }
        END { printf "verified %d files: %d KiB, compressed to %d KiB\n", NR, bytes / 1024, packed / 1024 }'
      echo "the archives are in $out"
