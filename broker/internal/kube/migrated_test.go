package kube

import "testing"

func TestAMigratedVolumeHasTheIDThatItsDriverIsSent(t *testing.T) {
	for _, c := range []struct{ driver, spec, want string }{
		{"ebs.csi.aws.com", `{"awsElasticBlockStore": {"volumeID": "aws://eu-west-1a/vol-1"}}`, "vol-1"},
		{"ebs.csi.aws.com", `{"awsElasticBlockStore": {"volumeID": "vol-1"}}`, "vol-1"},
		{"ebs.csi.aws.com", `{"csi": {"driver": "other", "volumeHandle": "vol-1"}}`, ""},
		{"disk.csi.azure.com", `{"azureDisk": {"diskURI": "/subscriptions/s/disks/d"}}`, "/subscriptions/s/disks/d"},
		{"other", `{"awsElasticBlockStore": {"volumeID": "vol-1"}}`, ""},
	} {
		_, v, err := volumesOf(c.driver).read([]byte(`{"spec": ` + c.spec + `}`))
		if err != nil || (v == nil) != (c.want == "") || v != nil && v.id != c.want {
			t.Errorf("for %s, %s is read as %+v, %v", c.driver, c.spec, v, err)
		}
	}
}
