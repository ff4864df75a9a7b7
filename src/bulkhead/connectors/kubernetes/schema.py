"""Field numbers of the Kubernetes types that kubectl sends as protobuf. A field that is not here is shown by number.

Each field is `number name[:type]`. The type is text unless it says otherwise, `*` repeats it, and the name `_` stands
for a struct whose fields JSON puts into its parent.
"""

_OBJECT = "1 metadata:ObjectMeta"
_BINDING = f"{_OBJECT}, 2 subjects:*Subject, 3 roleRef:RoleRef"

TYPES = {
    "Unknown": _OBJECT,
    "ObjectMeta": "1 name, 2 generateName, 3 namespace, 4 selfLink, 5 uid, 6 resourceVersion, 7 generation:int,"
    "8 creationTimestamp:time, 9 deletionTimestamp:time, 10 deletionGracePeriodSeconds:int, 11 labels:map,"
    "12 annotations:map, 13 ownerReferences:*OwnerReference, 14 finalizers:*text",
    "OwnerReference": "1 kind, 3 name, 4 uid, 5 apiVersion, 6 controller:bool, 7 blockOwnerDeletion:bool",
    "LabelSelector": "1 matchLabels:map, 2 matchExpressions:*Requirement",
    "Requirement": "1 key, 2 operator, 3 values:*text",
    "DeleteOptions": "1 gracePeriodSeconds:int, 2 preconditions:Preconditions, 3 orphanDependents:bool,"
    "4 propagationPolicy, 5 dryRun:*text",
    "Preconditions": "1 uid, 2 resourceVersion",
    "Eviction": f"{_OBJECT}, 2 deleteOptions:DeleteOptions",
    "Scale": f"{_OBJECT}, 2 spec:ScaleSpec",
    "ScaleSpec": "1 replicas:int",
    "ConfigMap": f"{_OBJECT}, 2 data:map, 3 binaryData:bytesmap, 4 immutable:bool",
    "Secret": f"{_OBJECT}, 2 data:bytesmap, 3 type, 4 stringData:map, 5 immutable:bool",
    "Namespace": f"{_OBJECT}, 2 spec:NamespaceSpec, 3 status:Status",
    "NamespaceSpec": "1 finalizers:*text",
    "ServiceAccount": f"{_OBJECT}, 3 imagePullSecrets:*Named, 4 automountServiceAccountToken:bool",
    "Named": "1 name",
    "Status": "",
    "Service": f"{_OBJECT}, 2 spec:ServiceSpec, 3 status:Status",
    "ServiceSpec": "1 ports:*ServicePort, 2 selector:map, 3 clusterIP, 4 type, 5 externalIPs:*text, 7 sessionAffinity,"
    "8 loadBalancerIP, 9 loadBalancerSourceRanges:*text, 10 externalName, 11 externalTrafficPolicy,"
    "12 healthCheckNodePort:int, 13 publishNotReadyAddresses:bool, 17 ipFamilyPolicy, 18 clusterIPs:*text,"
    "19 ipFamilies:*text, 22 internalTrafficPolicy",
    "ServicePort": "1 name, 2 protocol, 3 port:int, 4 targetPort:either, 5 nodePort:int, 6 appProtocol",
    "ResourceQuota": f"{_OBJECT}, 2 spec:QuotaSpec, 3 status:Status",
    "QuotaSpec": "1 hard:quantities, 2 scopes:*text",
    "PriorityClass": f"{_OBJECT}, 2 value:int, 3 globalDefault:bool, 4 description, 5 preemptionPolicy",
    "PodDisruptionBudget": f"{_OBJECT}, 2 spec:BudgetSpec, 3 status:Status",
    "BudgetSpec": "1 minAvailable:either, 2 selector:LabelSelector, 3 maxUnavailable:either",
    "Role": f"{_OBJECT}, 2 rules:*PolicyRule",
    "ClusterRole": f"{_OBJECT}, 2 rules:*PolicyRule, 3 aggregationRule:Aggregation",
    "Aggregation": "1 clusterRoleSelectors:*LabelSelector",
    "PolicyRule": "1 verbs:*text, 2 apiGroups:*text, 3 resources:*text, 4 resourceNames:*text, 5 nonResourceURLs:*text",
    "RoleBinding": _BINDING,
    "ClusterRoleBinding": _BINDING,
    "Subject": "1 kind, 2 apiGroup, 3 name, 4 namespace",
    "RoleRef": "1 apiGroup, 2 kind, 3 name",
    "Ingress": f"{_OBJECT}, 2 spec:IngressSpec, 3 status:Status",
    "IngressSpec": "1 defaultBackend:Backend, 2 tls:*IngressTls, 3 rules:*IngressRule, 4 ingressClassName",
    "IngressTls": "1 hosts:*text, 2 secretName",
    "IngressRule": "1 host, 2 _:IngressValue",
    "IngressValue": "1 http:IngressPaths",
    "IngressPaths": "1 paths:*IngressPath",
    "IngressPath": "1 path, 2 backend:Backend, 3 pathType",
    "Backend": "4 service:BackendService",
    "BackendService": "1 name, 2 port:BackendPort",
    "BackendPort": "1 name, 2 number:int",
    "Deployment": f"{_OBJECT}, 2 spec:DeploymentSpec, 3 status:Status",
    "DeploymentSpec": "1 replicas:int, 2 selector:LabelSelector, 3 template:Template, 4 strategy:Strategy,"
    "5 minReadySeconds:int, 6 revisionHistoryLimit:int, 7 paused:bool, 9 progressDeadlineSeconds:int",
    "Strategy": "1 type, 2 rollingUpdate:Rolling",
    "Rolling": "1 maxUnavailable:either, 2 maxSurge:either",
    "Job": f"{_OBJECT}, 2 spec:JobSpec, 3 status:Status",
    "JobSpec": "1 parallelism:int, 2 completions:int, 3 activeDeadlineSeconds:int, 4 selector:LabelSelector,"
    "5 manualSelector:bool, 6 template:Template, 7 backoffLimit:int, 8 ttlSecondsAfterFinished:int,"
    "9 completionMode, 10 suspend:bool, 14 podReplacementPolicy",
    "CronJob": f"{_OBJECT}, 2 spec:CronJobSpec, 3 status:Status",
    "CronJobSpec": "1 schedule, 2 startingDeadlineSeconds:int, 3 concurrencyPolicy, 4 suspend:bool, 5 jobTemplate:Job,"
    "6 successfulJobsHistoryLimit:int, 7 failedJobsHistoryLimit:int, 8 timeZone",
    "Pod": f"{_OBJECT}, 2 spec:PodSpec, 3 status:Status",
    "Template": f"{_OBJECT}, 2 spec:PodSpec",
    "PodSpec": "1 volumes:*Volume, 2 containers:*Container, 3 restartPolicy, 4 terminationGracePeriodSeconds:int,"
    "5 activeDeadlineSeconds:int, 6 dnsPolicy, 7 nodeSelector:map, 8 serviceAccountName, 9 serviceAccount,"
    "10 nodeName, 11 hostNetwork:bool, 12 hostPID:bool, 13 hostIPC:bool, 14 securityContext:PodSecurity,"
    "15 imagePullSecrets:*Named, 16 hostname, 17 subdomain, 19 schedulerName, 20 initContainers:*Container,"
    "21 automountServiceAccountToken:bool, 22 tolerations:*Toleration, 24 priorityClassName, 25 priority:int,"
    "27 shareProcessNamespace:bool, 29 runtimeClassName, 30 enableServiceLinks:bool, 31 preemptionPolicy",
    "PodSecurity": "2 runAsUser:int, 3 runAsNonRoot:bool, 5 fsGroup:int, 6 runAsGroup:int",
    "Toleration": "1 key, 2 operator, 3 value, 4 effect, 5 tolerationSeconds:int",
    "Volume": "1 name, 2 _:VolumeSource",
    "VolumeSource": "1 hostPath:HostPath, 2 emptyDir:EmptyDir, 6 secret:SecretVolume,"
    "10 persistentVolumeClaim:Claim, 19 configMap:ConfigMapVolume",
    "HostPath": "1 path, 2 type",
    "EmptyDir": "1 medium, 2 sizeLimit:quantity",
    "SecretVolume": "1 secretName, 3 defaultMode:int, 4 optional:bool",
    "ConfigMapVolume": "1 _:Named, 3 defaultMode:int, 4 optional:bool",
    "Claim": "1 claimName, 2 readOnly:bool",
    "Container": "1 name, 2 image, 3 command:*text, 4 args:*text, 5 workingDir, 6 ports:*Port, 7 env:*Variable,"
    "8 resources:Resources, 9 volumeMounts:*Mount, 13 terminationMessagePath, 14 imagePullPolicy,"
    "15 securityContext:Security, 16 stdin:bool, 17 stdinOnce:bool, 18 tty:bool, 19 envFrom:*Variables,"
    "20 terminationMessagePolicy",
    "Port": "1 name, 2 hostPort:int, 3 containerPort:int, 4 protocol, 5 hostIP",
    "Variable": "1 name, 2 value, 3 valueFrom:VariableSource",
    "VariableSource": "3 configMapKeyRef:KeyRef, 4 secretKeyRef:KeyRef",
    "KeyRef": "1 _:Named, 2 key, 3 optional:bool",
    "Variables": "1 prefix, 2 configMapRef:WholeRef, 3 secretRef:WholeRef",
    "WholeRef": "1 _:Named, 2 optional:bool",
    "Resources": "1 limits:quantities, 2 requests:quantities",
    "Mount": "1 name, 2 readOnly:bool, 3 mountPath, 4 subPath, 5 mountPropagation, 6 subPathExpr",
    "Security": "1 capabilities:Capabilities, 2 privileged:bool, 4 runAsUser:int, 5 runAsNonRoot:bool,"
    "6 readOnlyRootFilesystem:bool, 7 allowPrivilegeEscalation:bool, 8 runAsGroup:int",
    "Capabilities": "1 add:*text, 2 drop:*text",
    # The envelope, and the insides of the types that protobuf.py turns into plain values.
    "Envelope": "1 _:TypeMeta, 2 raw:bytes, 3 contentEncoding, 4 contentType",
    "TypeMeta": "1 apiVersion, 2 kind",
    "map": "1 key, 2 value",
    "bytesmap": "1 key, 2 value:base64",
    "quantities": "1 key, 2 value:quantity",
    "quantity": "1 value",
    "either": "1 named:bool, 2 number:int, 3 name",
    "time": "1 seconds:int, 2 nanos:int",
}
