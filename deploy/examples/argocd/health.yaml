# Health checks, to be merged into Argo CD's own ConfigMap:
#   kubectl -n argocd patch configmap argocd-cm --patch-file health.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
  namespace: argocd
data:
  resource.customizations.health.picket.dev_CephBackend: &check |
    local status = obj.status
    if status == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "waiting for Picket's fencer"}
    end
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local function verdict(health, condition)
      return {status = health, message = condition and condition.message or ""}
    end
    if not status.ready then
      local is_starting = conditions.Ready ~= nil and conditions.Ready.reason == "NotReadYet"
      return verdict(is_starting and "Progressing" or "Degraded", conditions.Ready)
    end
    if conditions.BlocklistReadable ~= nil and conditions.BlocklistReadable.status == "False" then
      return verdict("Degraded", conditions.BlocklistReadable)
    end
    local drill = conditions.Drilled
    if drill ~= nil and drill.status == "False" and drill.reason ~= "Off" then
      -- A real failover would meet the same fault as the drill.
      return verdict(drill.reason == "Running" and "Progressing" or "Degraded", drill)
    end
    return verdict("Healthy", conditions.Ready)
  resource.customizations.health.picket.dev_FailoverPolicy: *check
