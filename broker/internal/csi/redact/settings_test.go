package redact_test

import (
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/csiward/csiward/broker/internal/csi/redact"
)

// X stands for the credential.
var settings = []struct{ key, value, want string }{
	{"s3-secret-access-key", "X", "#"},
	{"adminKey", "X", "#"},
	{"example.com/PASSWORD_B64", "X", "#"},
	{"secretId", "X", "#"},
	{"sasToken", "X", "#"},
	{"tls", "-----BEGIN RSA PRIVATE KEY-----\nX", "#"},
	{"options", "vers=3,password=X,ro", "vers=3,password=#,ro"},
	{"options", "password=X,,more,ro", "password=#,ro"},
	{"options", "user=me%X,ro", "user=me%#,ro"},
	{"options", "name=admin,key=X", "name=admin,key=#"},
	{"options", "--verbose --s3-secret-key X", "--verbose --s3-secret-key #"},
	{"connection", "AccountName=a;AccountKey=X;Suffix=b", "AccountName=a;AccountKey=#"},
	{"url", "https://host/share?sv=1&sig=X&sp=r", "https://host/share?sv=1&sig=#"},
	{"source", "redis://me:X@host/1", "redis://me:#@host/1"},
	{"configData", "[s3]\nsecret_access_key = X\nregion = b", "[s3]\nsecret_access_key = #\nregion = b"},
	{"config", `{"user": "me", "password": "X"}`, `{"user": "me", "password": #}`},
	{"config", "token: X\nregion: b", "token: #\nregion: b"},

	{"secretProviderClass", "vault", "vault"},
	{"secretName", "smb", "smb"},
	{"kmsKeyId", "alias/disks", "alias/disks"},
	{"storeAccountKey", "false", "false"},
	{"keyspace", "users", "users"},
	{"key", "value", "value"},
	{"csi.storage.k8s.io/node-publish-secret-name", "smb", "smb"},
	{"source", "auth:/export", "auth:/export"},
	{"options", "user=me,sec=krb5,credentials_file=/etc/smb", "user=me,sec=krb5,credentials_file=/etc/smb"},
}

func TestG8CredentialsInAContextAreFoundByKeyAndInsideValues(t *testing.T) {
	const credential = "hunter2-hunter2"
	spell := strings.NewReplacer("X", credential, "#", redact.Mask).Replace
	for _, c := range settings {
		value, want := spell(c.value), spell(c.want)
		request := &csi.NodeStageVolumeRequest{VolumeContext: map[string]string{c.key: value}, PublishContext: map[string]string{c.key: value}}
		if got, changed := redact.Settings(request.GetVolumeContext()); got[c.key] != want || changed != (value != want) {
			t.Errorf("%s: %q becomes %q, want %q", c.key, value, got[c.key], want)
		}
		secrets := redact.Message(request)
		if request.GetVolumeContext()[c.key] != value {
			t.Errorf("%s: policies would read %q", c.key, request.GetVolumeContext()[c.key])
		}
		if text := secrets.Scrub("the server refused " + credential); strings.Contains(text, credential) != (value == want) && !strings.Contains(value, ",,") {
			t.Errorf("%s: with %q an error reads %q", c.key, value, text)
		}
		if redact.ForStorage(request); request.GetVolumeContext()[c.key] != want || request.GetPublishContext()[c.key] != want {
			t.Errorf("%s: %v would be stored", c.key, request)
		}
	}
}

// A record that changed at each start would have the journal copied each time.
func FuzzMaskedSettingsStayAsTheyAre(f *testing.F) {
	for _, c := range settings {
		f.Add(c.key, c.value)
	}
	f.Fuzz(func(t *testing.T, key, value string) {
		once, _ := redact.Settings(map[string]string{key: value})
		if twice, changed := redact.Settings(once); changed {
			t.Errorf("%q becomes %q, and then %q", value, once[key], twice[key])
		}
	})
}

func BenchmarkAPublishWithoutCredentials(b *testing.B) {
	request := &csi.NodePublishVolumeRequest{VolumeContext: map[string]string{
		"server": "nfs.example.com", "share": "/export/pvc-0b3f", "options": "vers=4.1,hard,timeo=600",
		"storage.kubernetes.io/csiProvisionerIdentity": "1700000000000-8081-nfs.csi.k8s.io",
		"csi.storage.k8s.io/pod.name":                  "web-0", "csi.storage.k8s.io/pod.namespace": "shop",
	}}
	for b.Loop() {
		redact.Message(request)
	}
}
