package messages

// ShuttingDown is the problem of every driver of an agent that has been interrupted, and starts no more tasks.
const ShuttingDown = "its agent is shutting down"
