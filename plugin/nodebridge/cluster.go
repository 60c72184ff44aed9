package nodebridge

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/coredns/coredns/plugin/kubernetes"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"example.com/nodebridge/internal/version"
	"example.com/nodebridge/plugin/nodebridge/index"
)

const (
	// startWait is short, as nobody is answered until it ends. It lets the forwarder learn the
	// cluster DNS address before it chooses its servers.
	startWait = 2 * time.Second
	// reloadWait can be long, as the old server answers meanwhile.
	reloadWait = 10 * time.Second
	// readyDeadline keeps a watch that never syncs from taking the pod out of the DNS Service.
	readyDeadline = 20 * time.Second
)

// cluster is all that we know of one cluster. It outlives reloads.
type cluster struct {
	*index.Index
	verdicts *verdicts
	started  time.Time
	stop     context.CancelFunc
	// lastSynced is the newest kubernetes plugin that has synced. A reload while the API server is
	// away leaves the new one empty, but the old one still has its data.
	lastSynced atomic.Pointer[kubernetes.Kubernetes]
}

func startCluster(k *kubernetes.Kubernetes, filter index.Filter, reload bool) (*cluster, error) {
	client, err := newClient(k)
	if err != nil {
		return nil, fmt.Errorf("connecting as the kubernetes plugin does: %w", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	c := &cluster{Index: index.New(client, filter), verdicts: newVerdicts(), started: time.Now(), stop: stop}
	go c.Run(ctx, log)

	limit := startWait
	if reload {
		limit = reloadWait
	}
	// If it takes longer, we start unready.
	_ = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, limit, true, func(context.Context) (bool, error) { return c.Synced(), nil })
	return c, nil
}

func (c *cluster) Stop() { c.stop() }

// synced gives k if it has synced, or else the last one that had.
func (c *cluster) synced(k *kubernetes.Kubernetes) *kubernetes.Kubernetes {
	last := c.lastSynced.Load()
	switch {
	case last == k:
	case k.APIConn.HasSynced():
		c.lastSynced.Store(k)
	case last != nil:
		return last
	}
	return k
}

// Ready implements the ready plugin's interface. It never depends on upstreams.
func (h *handler) Ready() bool {
	return h.started.Load() && (h.cluster == nil || h.cluster.Synced() || time.Since(h.cluster.started) > readyDeadline)
}

// newClient connects as k does, which keeps its own client to itself.
func newClient(k *kubernetes.Kubernetes) (*typedv1.CoreV1Client, error) {
	var cfg *rest.Config
	var err error
	switch {
	case k.ClientConfig != nil:
		cfg, err = k.ClientConfig.ClientConfig()
	case len(k.APIServerList) == 0:
		cfg, err = rest.InClusterConfig()
	default:
		cfg, err = clientcmd.NewNonInteractiveDeferredLoadingClientConfig(&clientcmd.ClientConfigLoadingRules{}, &clientcmd.ConfigOverrides{
			ClusterInfo: clientcmdapi.Cluster{Server: k.APIServerList[0], CertificateAuthority: k.APICertAuth},
			AuthInfo:    clientcmdapi.AuthInfo{ClientCertificate: k.APIClientCert, ClientKey: k.APIClientKey},
		}).ClientConfig()
	}
	if err != nil {
		return nil, err
	}
	cfg.ContentType = runtime.ContentTypeProtobuf
	cfg.UserAgent = pluginName + "/" + version.Version
	cfg.QPS = -1 // each watch makes one request at a time, and backs off by itself
	return typedv1.NewForConfig(cfg)
}
