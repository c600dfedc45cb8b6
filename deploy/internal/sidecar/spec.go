package sidecar

// These are the few fields of the Kubernetes API that are written. Its own
// types would add empty fields to the manifests.

type container struct {
	Name            string          `json:"name"`
	Image           string          `json:"image"`
	Command         []string        `json:"command"`
	Args            []string        `json:"args"`
	Env             []variable      `json:"env"`
	Resources       resources       `json:"resources"`
	SecurityContext securityContext `json:"securityContext"`
	LivenessProbe   probe           `json:"livenessProbe"`
	ReadinessProbe  probe           `json:"readinessProbe"`
	VolumeMounts    []volumeMount   `json:"volumeMounts"`
	Termination     string          `json:"terminationMessagePolicy"`
}

type variable struct {
	Name      string      `json:"name"`
	Value     string      `json:"value,omitempty"`
	ValueFrom fieldSource `json:"valueFrom,omitzero"`
}

type fieldSource struct {
	Path     string   `json:"path,omitempty"`
	FieldRef fieldRef `json:"fieldRef"`
}

type fieldRef struct {
	FieldPath string `json:"fieldPath"`
}

type resources struct {
	Requests quantities `json:"requests"`
}

type quantities struct {
	CPU    string `json:"cpu"`
	Memory string `json:"memory"`
}

type securityContext struct {
	RunAsUser                int64        `json:"runAsUser"`
	Privileged               bool         `json:"privileged"`
	AllowPrivilegeEscalation bool         `json:"allowPrivilegeEscalation"`
	ReadOnlyRootFilesystem   bool         `json:"readOnlyRootFilesystem"`
	Capabilities             capabilities `json:"capabilities"`
	SeccompProfile           typeOnly     `json:"seccompProfile"`
	SELinuxOptions           typeOnly     `json:"seLinuxOptions,omitzero"`
}

type capabilities struct {
	Drop []string `json:"drop"`
}

type typeOnly struct {
	Type string `json:"type"`
}

type probe struct {
	Exec             command `json:"exec"`
	PeriodSeconds    int     `json:"periodSeconds"`
	TimeoutSeconds   int     `json:"timeoutSeconds"`
	FailureThreshold int     `json:"failureThreshold"`
}

type command struct {
	Command []string `json:"command"`
}

type port struct {
	Name          string `json:"name"`
	ContainerPort int    `json:"containerPort"`
}

type volumeMount struct {
	Name             string `json:"name"`
	MountPath        string `json:"mountPath"`
	SubPath          string `json:"subPath,omitempty"`
	ReadOnly         bool   `json:"readOnly,omitempty"`
	MountPropagation string `json:"mountPropagation,omitempty"`
}

type volume struct {
	Name      string          `json:"name"`
	HostPath  hostPath        `json:"hostPath,omitzero"`
	EmptyDir  *struct{}       `json:"emptyDir,omitempty"`
	ConfigMap configMapSource `json:"configMap,omitzero"`
	Secret    secretSource    `json:"secret,omitzero"`
	Projected projected       `json:"projected,omitzero"`
}

type hostPath struct {
	Path string `json:"path"`
	Type string `json:"type"`
}

type configMapSource struct {
	Name     string    `json:"name"`
	Optional bool      `json:"optional,omitempty"`
	Items    []keyPath `json:"items,omitempty"`
}

type secretSource struct {
	Name     string `json:"secretName"`
	Optional bool   `json:"optional"`
}

type keyPath struct {
	Key  string `json:"key,omitempty"`
	Path string `json:"path"`
}

type projected struct {
	Sources []projection `json:"sources"`
}

type projection struct {
	ServiceAccountToken keyPath         `json:"serviceAccountToken,omitzero"`
	ConfigMap           configMapSource `json:"configMap,omitzero"`
	DownwardAPI         downwardAPI     `json:"downwardAPI,omitzero"`
}

type downwardAPI struct {
	Items []fieldSource `json:"items"`
}

// object is a ConfigMap, a role or a binding.
type object struct {
	APIVersion string            `json:"apiVersion"`
	Kind       string            `json:"kind"`
	Metadata   metadata          `json:"metadata"`
	Data       map[string]string `json:"data,omitempty"`
	BinaryData map[string][]byte `json:"binaryData,omitempty"`
	Rules      []rule            `json:"rules,omitempty"`
	RoleRef    reference         `json:"roleRef,omitzero"`
	Subjects   []reference       `json:"subjects,omitempty"`
}

type metadata struct {
	Name        string            `json:"name"`
	Namespace   string            `json:"namespace,omitempty"`
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
}

type rule struct {
	APIGroups []string `json:"apiGroups"`
	Resources []string `json:"resources"`
	Names     []string `json:"resourceNames,omitempty"`
	Verbs     []string `json:"verbs"`
}

type reference struct {
	APIGroup  string `json:"apiGroup,omitempty"`
	Kind      string `json:"kind"`
	Name      string `json:"name"`
	Namespace string `json:"namespace,omitempty"`
}
