package index

import (
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"example.com/nodebridge/plugin/nodebridge/callers"
	"example.com/nodebridge/plugin/nodebridge/names"
)

// store takes a reflector's events for one resource straight into the Index. An informer would
// keep a second copy of every object, and add a queue's delay.
type store struct {
	// slim turns an object into the step that stores its record.
	slim func(metav1.Object) (apply func())
	// remove forgets an object. The uid is empty if a list lacked it.
	remove func(key, types.UID)
	// each visits what is stored, under the Index's lock.
	each   func(visit func(key))
	listed func()
}

var _ cache.TransformingStore = (*store)(nil)

// slimmed stands for an object in a list, so that a list never holds whole objects.
type slimmed struct {
	key   key
	apply func()
}

func (s *slimmed) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (s *slimmed) DeepCopyObject() runtime.Object   { return s }

func keyOf(o metav1.Object) key { return key{Namespace: o.GetNamespace(), Name: o.GetName()} }

func (s *store) slimDown(object any) (*slimmed, error) {
	switch o := object.(type) {
	case *slimmed:
		return o, nil
	case metav1.Object:
		return &slimmed{keyOf(o), s.slim(o)}, nil
	}
	return nil, fmt.Errorf("unexpected %T", object)
}

func (s *store) Transformer() cache.TransformFunc {
	return func(object any) (any, error) { return s.slimDown(object) }
}

func (s *store) Add(object any) error {
	item, err := s.slimDown(object)
	if err == nil {
		item.apply()
	}
	return err
}

func (s *store) Update(object any) error { return s.Add(object) }

func (s *store) Delete(object any) error {
	o, ok := object.(metav1.Object)
	if !ok {
		return fmt.Errorf("unexpected %T", object)
	}
	s.remove(keyOf(o), o.GetUID())
	return nil
}

// Replace adds before it removes: in between, a name that moved may clash, but is never guessed.
func (s *store) Replace(list []any, _ string) error {
	stale := map[key]struct{}{}
	s.each(func(k key) { stale[k] = struct{}{} })
	for _, object := range list {
		item, err := s.slimDown(object)
		if err != nil {
			return err
		}
		item.apply()
		delete(stale, item.key)
	}
	for k := range stale {
		s.remove(k, "")
	}
	if s.listed != nil {
		s.listed()
	}
	return nil
}

func (s *store) Resync() error { return nil }

// eachNamespace lets go of the lock between namespaces: an event that waits for it holds up queries.
func (ix *Index) eachNamespace(visit func(string, *namespace)) {
	ix.mu.RLock()
	all := maps.Clone(ix.namespaces)
	ix.mu.RUnlock()
	for name, ns := range all {
		ix.mu.RLock()
		visit(name, ns)
		ix.mu.RUnlock()
	}
}

func (ix *Index) serviceStore() *store {
	return &store{
		slim: func(o metav1.Object) func() {
			ix.noteCluster(o.(*corev1.Service))
			k := keyOf(o)
			var record *names.Service
			if ix.filter.Shows(o) {
				record = newService(o.(*corev1.Service))
			}
			return func() { ix.setService(k, record) }
		},
		remove: func(k key, _ types.UID) { ix.setService(k, nil) },
		each: func(visit func(key)) {
			ix.eachNamespace(func(name string, ns *namespace) {
				for _, s := range ns.services {
					visit(key{Namespace: name, Name: s.Name})
				}
			})
		},
	}
}

func (ix *Index) memberStore() *store {
	return &store{
		slim: func(o metav1.Object) func() {
			k := keyOf(o)
			var record *member
			if pod := o.(*corev1.Pod); IsMember(pod) && ix.filter.Shows(pod) {
				record = newMember(pod)
			}
			return func() { ix.setMember(k, record) }
		},
		remove: func(k key, uid types.UID) { ix.holdMember(k, uid, time.Now()) },
		each: func(visit func(key)) {
			ix.eachNamespace(func(name string, ns *namespace) {
				for _, m := range ns.members {
					visit(key{Namespace: name, Name: m.Name})
				}
			})
		},
	}
}

func (ix *Index) nodeStore() *store {
	return &store{
		slim: func(o metav1.Object) func() {
			k, record := keyOf(o), callers.NewNode(o.(*corev1.Node))
			return func() { ix.setNode(k, record) }
		},
		remove: func(k key, _ types.UID) { ix.setNode(k, nil) },
		each: func(visit func(key)) {
			ix.mu.RLock()
			defer ix.mu.RUnlock()
			for name := range ix.nodes {
				visit(key{Name: name})
			}
		},
	}
}

// namespaceStore is fed only the namespaces that match namespace_labels.
func (ix *Index) namespaceStore() *store {
	return &store{
		slim: func(o metav1.Object) func() {
			name := o.GetName()
			return func() { ix.setMatched(name, true) }
		},
		remove: func(k key, _ types.UID) { ix.setMatched(k.Name, false) },
		each: func(visit func(key)) {
			ix.eachNamespace(func(name string, ns *namespace) {
				if ns.matched {
					visit(key{Name: name})
				}
			})
		},
	}
}
