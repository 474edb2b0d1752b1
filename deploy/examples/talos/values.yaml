agent:
  # KubePrism, on each node's loopback. The fencer is on the pod network, and cannot reach it.
  apiServer:
    host: 127.0.0.1
    port: 7445
