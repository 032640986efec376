version: "2"

run:
  build-tags: [system, vm]
  # Wait for a run in another checkout, instead of failing.
  allow-serial-runners: true

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - gocritic
    - lll
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    lll:
      line-length: 120
      tab-width: 4
    nolintlint:
      require-explanation: true
      require-specific: true
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)$
          msg: actors and decisions take their time from the kit
        - pattern: ^rand\.(N|Int|IntN|Int64|Int64N|Uint32|Uint64|Uint64N|Float64|Shuffle|Perm|Read|Text)$
          msg: actors and decisions take their randomness from the kit
    depguard:
      rules:
        ground:
          files: ["${config-path}/messages/**", "${config-path}/internal/**"]
          deny:
            - {pkg: github.com/troupe/troupe/registrar, desc: imports run one way}
            - {pkg: github.com/troupe/troupe/scheduler, desc: imports run one way}
            - {pkg: github.com/troupe/troupe/actors, desc: imports run one way}
            - {pkg: github.com/troupe/troupe/supervisor, desc: imports run one way}
            - {pkg: github.com/troupe/troupe/api, desc: imports run one way}
        below-daemon:
          files:
            - "${config-path}/messages/**"
            - "${config-path}/internal/**"
            - "${config-path}/registrar/**"
            - "${config-path}/scheduler/**"
            - "${config-path}/actors/**"
            - "${config-path}/supervisor/**"
            - "${config-path}/api/**"
          deny:
            - {pkg: github.com/troupe/troupe/daemon, desc: imports run one way}
            - {pkg: github.com/troupe/troupe/jobfile, desc: imports run one way}
            - {pkg: github.com/troupe/troupe/cmd, desc: imports run one way}
        daemon:
          files: ["${config-path}/daemon/**"]
          deny:
            - {pkg: github.com/troupe/troupe/cmd, desc: imports run one way}
        jobfile:
          files: ["${config-path}/jobfile/**"]
          list-mode: lax
          allow:
            - github.com/troupe/troupe/jobfile
            - github.com/troupe/troupe/messages
            - github.com/troupe/troupe/internal
          deny:
            - {pkg: github.com/troupe/troupe, desc: reading a file needs only the ground floor}
        pure:
          files:
            - "${config-path}/scheduler/**"
            - "${config-path}/registrar/registry/**"
            - "${config-path}/registrar/internal/**"
            - "${config-path}/internal/fit/**"
          deny:
            - {pkg: github.com/asynkron/protoactor-go, desc: decisions have no actors}
            - {pkg: github.com/troupe/troupe/internal/kit, desc: decisions have no actors}
            - {pkg: github.com/troupe/troupe/registrar$, desc: imports run one way}
            - {pkg: github.com/troupe/troupe/registrar/storage, desc: decisions do no I/O}
            - {pkg: os, desc: decisions do no I/O}
            - {pkg: net, desc: decisions do no I/O}
            - {pkg: context, desc: decisions do no I/O}
        registrar:
          files: ["${config-path}/registrar/**"]
          deny:
            - {pkg: github.com/troupe/troupe/scheduler, desc: imports run one way}
        below-actors:
          files: ["${config-path}/scheduler/**", "${config-path}/registrar/**"]
          deny:
            - {pkg: github.com/troupe/troupe/actors, desc: imports run one way}
        below-supervisor:
          files: ["${config-path}/scheduler/**", "${config-path}/registrar/**", "${config-path}/actors/**"]
          deny:
            - {pkg: github.com/troupe/troupe/supervisor, desc: imports run one way}
            - {pkg: github.com/troupe/troupe/api, desc: imports run one way}
        siblings:
          files: ["${config-path}/actors/**", "!${config-path}/actors/agent/**", "!${config-path}/actors/link/tlslink/**"]
          list-mode: lax
          allow:
            - github.com/troupe/troupe/actors/internal
            - github.com/troupe/troupe/actors/ballot/voter
          deny:
            - {pkg: github.com/troupe/troupe/actors, desc: "sibling actors share messages, not code"}
        agent:
          files: ["${config-path}/actors/agent/**"]
          list-mode: lax
          allow: [github.com/troupe/troupe/actors/agent, github.com/troupe/troupe/actors/internal]
          deny:
            - {pkg: github.com/troupe/troupe/actors, desc: "sibling actors share messages, not code"}
        checkers:
          files: ["${config-path}/test/sim/internal/audit/**"]
          list-mode: lax
          allow: [github.com/troupe/troupe/messages, github.com/troupe/troupe/internal/plumbing]
          deny:
            - {pkg: github.com/troupe/troupe, desc: checkers share no code with the product}
        light:
          files:
            - "${config-path}/supervisor/**"
            - "${config-path}/actors/**"
            - "${config-path}/api/**"
            - "${config-path}/registrar/*.go"
            - "!$test"
          deny:
            - {pkg: go.etcd.io, desc: storage is passed in}
            - {pkg: github.com/troupe/troupe/registrar/storage/etcd, desc: storage is passed in}
            - {pkg: github.com/troupe/troupe/registrar/storage/bolt, desc: storage is passed in}
  exclusions:
    presets: [std-error-handling]
    rules:
      # Tests hold files and transcripts as they are.
      - linters: [lll]
        path: _test\.go$
      # Only actors and decisions must be deterministic. Stores, transports and drivers are what they reach through the kit.
      - linters: [forbidigo]
        path-except: ^(actors|scheduler|registrar|supervisor|internal/fit)/
      - linters: [forbidigo]
        path: ^(registrar/storage|actors/link/tlslink|actors/agent/(process|docker|hosted|internal|network))/

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [github.com/troupe/troupe]
