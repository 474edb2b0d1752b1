# n1 is in service, with sick parts. n2 is quarantined. No fencer runs.
nodes:
  - metadata: {name: n1, uid: n1}
    status:
      addresses: [{type: InternalIP, address: 10.0.0.1}]
      conditions: [{type: Ready, status: "True"}]
      nodeInfo: {bootID: boot, systemUUID: one}
  - metadata: {name: n2, uid: n2}
    status:
      conditions: [{type: Ready, status: Unknown}]
      nodeInfo: {bootID: boot, systemUUID: two}
leases:
  - metadata: {name: n1}
    spec: {renewTime: &instant "2026-01-01T00:00:00.000000Z", leaseDurationSeconds: 40}
pods:
  - metadata: {name: agent, namespace: picket, uid: agent, labels: {app.kubernetes.io/component: agent}}
    spec: {nodeName: n1, containers: [{name: agent, image: picket}]}
    status: {conditions: [{type: Ready, status: "True"}]}
  - metadata: {name: db, namespace: default, uid: db}
    spec: {nodeName: n1, containers: [], volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}
    status: {phase: Running}
persistentvolumes:
  - metadata: {name: pv}
    spec:
      accessModes: [ReadWriteOnce]
      claimRef: {namespace: default, name: data, uid: data}
      csi: {driver: rbd.csi.ceph.com, volumeHandle: handle, volumeAttributes: {clusterID: c}}
    status: {phase: Bound}
storageclasses:
  - {metadata: {name: rbd}, provisioner: rbd.csi.ceph.com, parameters: {clusterID: c}}
configmaps: []
csiaddonsnodes: []
networkfences:
  - metadata: {name: fence}
    spec: {driver: rbd.csi.ceph.com, fenceState: Fenced, cidrs: [10.0.0.2/32], parameters: {clusterID: c}}
    status: {result: Succeeded, message: fencing operation successful}
networkfenceclasses:
  - {metadata: {name: class}, spec: {provisioner: rbd.csi.ceph.com}}
cephbackends:
  - metadata: {name: ceph, generation: 1}
    spec:
      namespace: ceph
      clusterID: c
      monitors: ["10.0.0.9:3300"]
      drivers: [rbd.csi.ceph.com]
      fenceSecret: {name: s, namespace: ceph}
    status:
      observedGeneration: 1
      ready: true
      monitors: ["10.0.0.9:3300"]
      clusterIDs: [c]
      drivers: [rbd.csi.ceph.com]
      fenceVia: &via {driver: rbd.csi.ceph.com, clusterID: c, secret: {name: s, namespace: ceph}}
      conditions:
        - {type: Drilled, status: "False", reason: FenceFailed, message: m, lastTransitionTime: &time "2026-01-01T00:00:00Z"}
failoverpolicies:
  - metadata: {name: default}
    spec: {mode: Observe}
    status:
      ready: false
      nodes: 2
      fenceableNodes: 1
      conditions: [{type: Ready, status: "False", reason: Overlapping, message: m, lastTransitionTime: *time}]
nodehealths:
  - metadata: {name: n1}
    spec: {nodeUID: n1}
    status:
      report:
        time: *time
        nodeUID: n1
        bootID: boot
        rollCall: 0
        backends: [{name: ceph, addresses: [10.0.0.1], localAddresses: [10.0.0.1]}]
      checks:
        counts: {links: 1, monitors: 1, unreachableMonitors: 0, volumes: 1, sickVolumes: 1, findings: 2}
        findings:
          - {area: Network, reason: LinkErrors, subject: eth0, message: m}
          - area: Mounts
            reason: MountHung
            subject: pv
            message: m
            volume:
              persistentVolume: pv
              driver: rbd.csi.ceph.com
              handle: handle
              claim: {namespace: default, name: data}
              pods: [{uid: db, namespace: default, name: db}]
failovers:
  - metadata: {name: n2-lost, uid: lost, generation: 1, creationTimestamp: *time}
    spec: {nodeName: n2, trigger: Silence}
    status:
      phase: Quarantined
      conditions: [{type: Waiting, status: "True", reason: NodeAway, message: m, lastTransitionTime: *time}]
      blockers: [{reason: NodeAway, message: m}]
      fences:
        - name: fence
          backend: ceph
          via: *via
          cidrs: [10.0.0.2/32]
          covers: [{driver: rbd.csi.ceph.com, clusterID: c}]
          state: Confirmed
      pods: [{namespace: default, name: old, uid: old, outcome: Left, why: {reason: NoController, message: m}}]
      timeline: [{time: *instant, elapsedMs: 0, phase: Fencing, reason: BestEffort, message: m}]
