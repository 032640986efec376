package agent

const silence = logReadWait
