{{- $agent := dict "root" . "component" "agent" }}
{{- $kubelet := clean .Values.agent.kubeletDir }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: picket-agent
  namespace: {{ .Release.Namespace }}
  labels: {{- include "picket.selector" "agent" | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "picket.selector" "agent" | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ .Values.agent.maxUnavailable | default "34%" }}
  template:
    metadata:
      {{- include "picket.podMetadata" $agent | nindent 6 }}
    spec:
      {{- include "picket.placement" $agent | nindent 6 }}
      # Ceph has to see the agent at the address at which it sees the node's own clients.
      hostNetwork: true
      {{- if .Values.agent.privileged }}
      # Only from there can it reboot the node and kill old pods, for rejoin.cleanup and rejoin.stopOldPods.
      hostPID: true
      {{- end }}
      dnsPolicy: ClusterFirstWithHostNet
      # The kubelet's directories are root's. By default the agent has no capabilities.
      securityContext:
        runAsUser: 0
        # Under SELinux, an ordinary container may read neither those nor the host's processes.
        # An SCC on OpenShift can require the type only together with a level.
        seLinuxOptions: {type: spc_t, level: s0}
      containers:
        - {{- include "picket.container" $agent | nindent 10 }}
          args:
            {{- include "picket.arguments" $agent | nindent 12 }}
            - {{ printf "--kubelet-dir=%s" $kubelet | quote }}
            - --proc-dir=/host/proc
            - --sys-dir=/host/sys
            {{- if .Values.agent.privileged }}
            - --dev-dir=/host/dev
            - --allow-cleanup
            {{- end }}
          env:
            {{- with include "picket.apiServer" $agent }}{{ nindent 12 . }}{{ end }}
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIPs}
            # Or each thread that surveys the volumes would keep a heap of its own.
            - {name: MALLOC_ARENA_MAX, value: "1"}
          # Without HostToContainer the agent would keep unmounted volumes' devices busy.
          volumeMounts:
            - {name: proc, mountPath: /host/proc, readOnly: true, mountPropagation: HostToContainer}
            - {name: sys, mountPath: /host/sys, readOnly: true, mountPropagation: HostToContainer}
            - {name: pods, mountPath: "{{ $kubelet }}/pods", readOnly: true, mountPropagation: HostToContainer}
            - {name: staging, mountPath: "{{ $kubelet }}/plugins/kubernetes.io", readOnly: true, mountPropagation: HostToContainer}
            {{- if .Values.agent.privileged }}
            - {name: dev, mountPath: /host/dev, readOnly: true, mountPropagation: HostToContainer}
            {{- end }}
      volumes:
        {{- if .Values.agent.privileged }}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        {{- end }}
        - {name: proc, hostPath: {path: /proc, type: Directory}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: pods, hostPath: {path: "{{ $kubelet }}/pods", type: Directory}}
        # The kubelet only makes it with the node's first CSI volume.
        - {name: staging, hostPath: {path: "{{ $kubelet }}/plugins/kubernetes.io", type: DirectoryOrCreate}}
