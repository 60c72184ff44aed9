package index

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"example.com/nodebridge/plugin/nodebridge/names"
)

const (
	// pageSize keeps a page of whole Nodes, the largest objects, to a few MiB.
	pageSize = 250
	// pageTimeout is the API server's own default limit on a request.
	pageTimeout = time.Minute
	// forbiddenGrace outlasts the refusals of an API server that has just started and has not read
	// its roles yet. Only then do we believe that the right to list Nodes was taken away.
	forbiddenGrace = 15 * time.Second
)

// backoff caps at a sixth of client-go's 30 s: names are stale for as long as we wait.
var backoff = wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: math.MaxInt32, Cap: 5 * time.Second}

// Logger takes the changes of a watch's state.
type Logger interface {
	Infof(format string, args ...any)
	Warningf(format string, args ...any)
}

// watcher feeds one resource to its store.
type watcher struct {
	resource string
	example  runtime.Object
	selector string
	list     func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch    func(context.Context, metav1.ListOptions) (watch.Interface, error)
	store    *store
	optional bool // we can do without the right to list it

	synced, down, forbidden atomic.Bool
	errors                  atomic.Uint64
	refusedSince            time.Time // only run's goroutine uses it
}

type lister[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func newWatcher[L runtime.Object](resource string, example runtime.Object, client lister[L], selector string, s *store) *watcher {
	w := &watcher{resource: resource, example: example, selector: selector, watch: client.Watch, store: s}
	w.list = func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return client.List(ctx, o) }
	s.listed = func() { w.synced.Store(true) }
	return w
}

// New returns an empty Index. Run or Load fills it.
func New(client typedv1.CoreV1Interface, filter Filter) *Index {
	ix := newIndex(filter)
	nodes := newWatcher("nodes", &corev1.Node{}, client.Nodes(), "", ix.nodeStore())
	nodes.optional = true // CoreDNS's stock role cannot list Nodes
	ix.watches = []*watcher{
		newWatcher("services", &corev1.Service{}, client.Services(""), "", ix.serviceStore()),
		newWatcher("pods", &corev1.Pod{}, client.Pods(""), names.PodNameLabel, ix.memberStore()),
		nodes,
	}
	if filter.NamespaceLabels != nil {
		ix.watches = append(ix.watches,
			newWatcher("namespaces", &corev1.Namespace{}, client.Namespaces(), filter.NamespaceLabels.String(), ix.namespaceStore()))
	}
	return ix
}

// Run keeps the Index up to date until ctx ends. While the API server is away, the last state stands.
func (ix *Index) Run(ctx context.Context, log Logger) {
	var wg sync.WaitGroup
	for _, w := range ix.watches {
		wg.Go(func() { w.run(ctx, log) })
	}
	wait.UntilWithContext(ctx, func(context.Context) { ix.releaseHolds(time.Now()) }, time.Second)
	wg.Wait()
}

// Load fills the Index once.
func (ix *Index) Load(ctx context.Context) error {
	for _, w := range ix.watches {
		list, err := w.listSlim(ctx)
		if w.optional && apierrors.IsForbidden(err) {
			w.forbidden.Store(true)
			continue
		} else if err != nil {
			return fmt.Errorf("listing %s: %w", w.resource, err)
		}
		for _, item := range list.Items {
			item.Object.(*slimmed).apply()
		}
		w.synced.Store(true)
	}
	return nil
}

func (w *watcher) run(ctx context.Context, log Logger) {
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) { return w.listSlim(ctx) },
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			o.LabelSelector = w.selector
			events, err := w.watch(ctx, o)
			if err == nil {
				w.recovered(log)
			} else if _, answered := err.(apierrors.APIStatus); !answered && ctx.Err() == nil {
				w.failed(err, log) // the reflector retries a refused connection without telling us
			}
			return events, err
		},
	}
	reflector := cache.NewReflectorWithOptions(source, w.example, w.store, cache.ReflectorOptions{Name: "nodebridge", Backoff: &backoff})
	_ = backoff.DelayWithReset(clock.RealClock{}, time.Minute).Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		if err := reflector.ListAndWatchWithContext(ctx); err != nil && ctx.Err() == nil {
			w.failed(err, log)
		}
		return false, nil
	})
}

// listSlim serves an API server that cannot stream a list. It asks for pages of the latest state,
// since at the reflector's resource version the server would send every whole object at once.
func (w *watcher) listSlim(ctx context.Context) (*metav1.List, error) {
	all := new(metav1.List)
	for options := (metav1.ListOptions{LabelSelector: w.selector, Limit: pageSize}); ; {
		pageCtx, cancel := context.WithTimeout(ctx, pageTimeout)
		page, err := w.list(pageCtx, options)
		cancel()
		if err != nil {
			return nil, err
		}
		err = meta.EachListItem(page, func(object runtime.Object) error {
			item, err := w.store.slimDown(object)
			all.Items = append(all.Items, runtime.RawExtension{Object: item})
			return err
		})
		info := page.(metav1.ListInterface)
		all.ResourceVersion, options.Continue = info.GetResourceVersion(), info.GetContinue()
		if err != nil || options.Continue == "" {
			return all, err
		}
	}
}

func (w *watcher) recovered(log Logger) {
	w.refusedSince = time.Time{}
	w.forbidden.Store(false)
	if w.down.Swap(false) {
		log.Infof("watching %s again", w.resource)
	}
}

func (w *watcher) failed(err error, log Logger) {
	wasDown := w.down.Swap(true)
	if !w.optional || !apierrors.IsForbidden(err) {
		w.refusedSince = time.Time{}
		w.errors.Add(1)
		if !wasDown {
			log.Warningf("cannot watch %s, so the last known ones stand: %v", w.resource, err)
		}
		return
	}
	if w.refusedSince.IsZero() {
		w.refusedSince = time.Now()
	}
	if w.synced.Load() && time.Since(w.refusedSince) < forbiddenGrace || w.forbidden.Swap(true) {
		return
	}
	log.Warningf("may not list Nodes, so only `nodes` says who is a node, and it must cover CNI bridge and tunnel addresses too. " +
		"To grant the right: kubectl create clusterrole nodebridge --verb=list,watch --resource=nodes && " +
		"kubectl create clusterrolebinding nodebridge --clusterrole=nodebridge --serviceaccount=kube-system:coredns")
	_ = w.store.Replace(nil, "") // an empty list cannot fail
}

// Synced reports whether every resource has been listed once.
func (ix *Index) Synced() bool {
	for _, w := range ix.watches {
		if !w.synced.Load() {
			return false
		}
	}
	return true
}

// NodesForbidden reports whether we lack the right to list Nodes.
func (ix *Index) NodesForbidden() bool {
	for _, w := range ix.watches {
		if w.forbidden.Load() {
			return true
		}
	}
	return false
}

// Status is the state of one resource's watch.
type Status struct {
	Resource string
	Objects  int
	Up       bool
	Errors   uint64
}

// Status reports on every watch.
func (ix *Index) Status() (list []Status) {
	for _, w := range ix.watches {
		s := Status{Resource: w.resource, Up: w.synced.Load() && !w.down.Load(), Errors: w.errors.Load()}
		w.store.each(func(key) { s.Objects++ })
		list = append(list, s)
	}
	return list
}
