package messages

// ContainerTaskDir is where a container that has inputs or outputs finds its task's directory.
const ContainerTaskDir = "/troupe/task"
