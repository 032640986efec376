version: v2
plugins:
  - local: bin/protoc-gen-go
    out: .
    opt: module=github.com/troupe/troupe
  - local: bin/protoc-gen-connect-go
    out: .
    opt:
      - module=github.com/troupe/troupe
      - simple
