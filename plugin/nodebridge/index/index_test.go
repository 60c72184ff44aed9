package index

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"example.com/nodebridge/plugin/nodebridge/names"
)

func (ix *Index) stores() []*store {
	return []*store{ix.serviceStore(), ix.memberStore(), ix.nodeStore(), ix.namespaceStore()}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func randomObject(random *rand.Rand, kind int) metav1.Object {
	word := func() string { return fmt.Sprint("w", random.IntN(3)) }
	ip := fmt.Sprint("10.0.0.", 1+random.IntN(4))
	meta := metav1.ObjectMeta{Name: word(), Namespace: word(), UID: types.UID(fmt.Sprint(random.Int())), Labels: map[string]string{"app": word()}}
	switch kind {
	case 0:
		return &corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{ClusterIP: ip, Selector: map[string]string{"app": word()}}}
	case 1:
		meta.Labels[names.PodNameLabel] = []string{meta.Name, word()}[random.IntN(2)]
		phase := []corev1.PodPhase{corev1.PodRunning, corev1.PodFailed}[random.IntN(2)]
		return &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{Subdomain: word()}, Status: corev1.PodStatus{PodIP: ip, Phase: phase}}
	case 2:
		meta.Namespace = ""
		return &corev1.Node{ObjectMeta: meta, Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{
			{Type: corev1.NodeInternalIP, Address: ip}, {Type: corev1.NodeHostName, Address: word()}}}}
	}
	meta.Namespace = ""
	return &corev1.Namespace{ObjectMeta: meta}
}

func TestEventsEndWhereAFreshListDoes(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 1))
		filter, kinds := Filter{}, 3
		switch selector, _ := labels.Parse("app!=w0"); seed % 4 {
		case 1:
			filter.Namespaces = []string{"w0", "w1"}
		case 2:
			filter.Labels = selector
		case 3:
			filter.NamespaceLabels, kinds = selector, 4
		}
		followed, fresh := newIndex(filter), newIndex(filter)
		api := []map[key]any{{}, {}, {}, {}}
		relist := func(ix *Index, kind int) {
			must(t, ix.stores()[kind].Replace(slices.Collect(maps.Values(api[kind])), ""))
		}

		for range 60 {
			kind := random.IntN(kinds)
			object, s := randomObject(random, kind), followed.stores()[kind]
			k := keyOf(object)
			old, exists := api[kind][k]
			switch step := random.IntN(8); {
			case step < 2 && exists:
				delete(api[kind], k)
				must(t, s.Delete(old))
			case step == 2: // the watch missed two changes
				delete(api[kind], keyOf(randomObject(random, kind)))
				api[kind][k] = object
				relist(followed, kind)
			default:
				api[kind][k] = object
				must(t, s.Update(object))
				if exists && kind == 1 {
					must(t, s.Delete(old)) // the pod that it replaced, late
				}
			}
		}
		followed.releaseHolds(time.Now().Add(HoldTime))
		for kind := range kinds {
			relist(fresh, kind)
		}

		if !reflect.DeepEqual(contents(followed), contents(fresh)) || len(followed.held) > 0 {
			t.Fatalf("seed %d: after the events\n%v\nbuilt afresh\n%v", seed, contents(followed), contents(fresh))
		}
	}
}

// contents gives all records, and all that can be asked of an Index of randomObjects.
func contents(ix *Index) []any {
	all := []any{ix.namespaces, ix.nodes}
	rules := names.Rules{Zones: []string{"z."}, Suffix: "s.z."}
	for i := range 27 {
		a, b, c := fmt.Sprint("w", i%3, "."), fmt.Sprint("w", i/3%3, "."), fmt.Sprint("w", i/9, ".")
		for _, name := range []string{a, a + b, a + b + c, a + b + "svc.", a + b + c + "svc.z."} {
			n := rules.Parse(name)
			all = append(all, rules.Describe(ix.table, &n))
		}
		all = append(all, ix.Callers.Why(netip.AddrFrom4([4]byte{10, 0, 0, byte(i)}), nil))
	}
	return append(all, rules.Clashes(ix.table))
}

func TestAPlaceIsHeldForFiveMinutes(t *testing.T) {
	ix, start := newIndex(Filter{}), time.Now()
	put := func(namespace string) key {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "db-0", Namespace: namespace, Labels: map[string]string{names.PodNameLabel: "db-0"}}}
		pod.Status.PodIP = "10.0.0.1"
		must(t, ix.memberStore().Add(pod))
		return keyOf(pod)
	}
	expect := func(after time.Duration, want names.Outcome) {
		t.Helper()
		ix.releaseHolds(start.Add(after))
		rules := names.Rules{Suffix: "s."}
		if n := rules.Parse("db-0."); rules.Resolve(ix.table, &n).Outcome != want {
			t.Errorf("after %v: got outcome %d, want %d", after, rules.Resolve(ix.table, &n).Outcome, want)
		}
	}
	put("b")
	ix.holdMember(put("a"), "", start)
	ix.holdMember(put("a"), "", start.Add(time.Minute)) // it came back, and went again
	expect(6*time.Minute-time.Second, names.Clash)
	expect(6*time.Minute, names.Found)
}
