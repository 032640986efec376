version: v2
inputs:
  - directory: examples/bank
plugins:
  - local: bin/protoc-gen-go
    out: examples/bank
    opt: paths=source_relative
