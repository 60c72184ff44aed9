package install

import (
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// recordV1 has every field of version 1. Clusters hold such records, so the file must never change.
func recordV1(t *testing.T) string {
	data, err := os.ReadFile("testdata/record-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func (w *world) setRecord(text string) {
	api := plane.Client.CoreV1().ConfigMaps(w.namespace)
	m, err := api.Get(w.t.Context(), "nodebridge-install", metav1.GetOptions{})
	w.ok(m, err)
	m.Data = map[string]string{"record.json": text}
	w.ok(api.Update(w.t.Context(), m, metav1.UpdateOptions{}))
}

func TestRecordV1LosesNothing(t *testing.T) {
	r, err := decodeRecord(recordV1(t))
	if err != nil {
		t.Fatal(err)
	}
	text, err := r.encode()
	if diff := cmp.Diff(recordV1(t), text); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

func TestUninstallRestoresFromRecordV1(t *testing.T) {
	w := newWorld(t)
	stock := w.snapshot()
	w.succeeds(update)
	w.setRecord(recordV1(t))
	w.succeeds(uninstalling)
	w.wantSnapshot(stock)
}

func TestUnreadableRecordsAreRefused(t *testing.T) {
	w := newWorld(t)
	w.succeeds(plain)
	for text, want := range map[string]string{
		`{"version": 2, "stock": []}`: "has version 2, and this nodebridge reads only version 1",
		`{"version": 1}`:              "is damaged",
		`{"version": 1, "sto`:         "is damaged",
		``:                            "is damaged",
	} {
		w.setRecord(text)
		w.changesNothing(plain, want)
		w.changesNothing(uninstalling, want)
	}
}
