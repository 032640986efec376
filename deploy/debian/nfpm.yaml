# tools/dist adds the version, the architecture and the files.
name: troupe
maintainer: The Troupe authors <troupe@example.invalid>
section: admin
priority: optional
homepage: https://github.com/troupe/troupe
description: |-
  orchestrator of services and batch jobs
  Troupe runs services and batch jobs, on one machine or a cluster. This
  package has the command line, and systemd units for the server and the agent.
  Neither is started until you enable it.
version_schema: none
depends: [passwd]
suggests: [bash-completion, docker.io | podman]
scripts:
  postinstall: deploy/debian/postinst
  preremove: deploy/debian/prerm
  postremove: deploy/debian/postrm
