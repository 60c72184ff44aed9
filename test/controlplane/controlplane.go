// Package controlplane runs a real etcd and kube-apiserver on loopback. There are no controllers and no kubelets.
package controlplane

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"example.com/nodebridge/test/proc"
)

// The users of a control plane.
const (
	Admin = "admin"
	// Stock has CoreDNS's stock role, which cannot list Nodes.
	Stock = "stock"
	// Nodebridge may list Nodes too.
	Nodebridge = "nodebridge"
	// Nobody has no rights.
	Nobody = "nobody"
)

// ControlPlane is a running etcd and kube-apiserver.
type ControlPlane struct {
	// Client is Admin's.
	Client *kubernetes.Clientset
	Config *rest.Config
	// EtcdURL lets a test change the data behind the API server's back.
	EtcdURL string

	dir       string
	apiArgs   []string
	etcd, api *proc.Process
}

// Start starts a control plane, and passes flags to its kube-apiserver.
func Start(ctx context.Context, flags ...string) (_ *ControlPlane, err error) {
	programs, err := Find()
	if err != nil {
		return nil, err
	}
	cp := new(ControlPlane)
	if cp.dir, err = os.MkdirTemp("", "nodebridge-controlplane-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			cp.Stop()
		}
	}()

	cp.EtcdURL = fmt.Sprint("http://127.0.0.1:", proc.FreePort())
	peerURL := fmt.Sprint("http://127.0.0.1:", proc.FreePort())
	cp.etcd, err = proc.Start(programs.Etcd, "--data-dir", cp.path("etcd"), "--unsafe-no-fsync", "--log-level", "error",
		"--listen-client-urls", cp.EtcdURL, "--advertise-client-urls", cp.EtcdURL, "--listen-peer-urls", peerURL)
	if err != nil {
		return nil, err
	}
	port := fmt.Sprint(proc.FreePort())
	if err := cp.writeCredentials("https://127.0.0.1:" + port); err != nil {
		return nil, err
	}
	cp.apiArgs = append([]string{programs.APIServer, "--etcd-servers", cp.EtcdURL, "--bind-address", "127.0.0.1", "--secure-port", port,
		// It insists on an address that is not loopback. Nothing ever connects to this one.
		"--advertise-address", "192.0.2.1", "--endpoint-reconciler-type", "none",
		"--tls-cert-file", cp.path("tls.crt"), "--tls-private-key-file", cp.path("tls.key"),
		"--token-auth-file", cp.path("tokens.csv"), "--authorization-mode", "RBAC",
		"--service-account-issuer", "https://kubernetes.default.svc", "--service-account-key-file", cp.path("tls.key"),
		"--service-account-signing-key-file", cp.path("tls.key"), "--service-cluster-ip-range", "10.96.0.0/16,fd00:96::/108",
		"--disable-admission-plugins", "ServiceAccount", "--allow-privileged"}, flags...)
	if err := cp.StartAPI(ctx); err != nil {
		return nil, err
	}
	return cp, cp.addRoles(ctx)
}

func (cp *ControlPlane) path(name string) string { return filepath.Join(cp.dir, name) }

// Kubeconfig gives the path of a user's kubeconfig.
func (cp *ControlPlane) Kubeconfig(user string) string { return cp.path(user + ".kubeconfig") }

func (cp *ControlPlane) writeCredentials(server string) error {
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		return err
	}
	errs := []error{cert.WriteCert(cp.path("tls.crt"), certificate), keyutil.WriteKey(cp.path("tls.key"), key)}
	var tokens []byte
	for user, group := range map[string]string{Admin: "system:masters", Stock: "dns", Nodebridge: "dns", Nobody: "dns"} {
		token := rand.Text()
		tokens = fmt.Appendf(tokens, "%s,%s,%[2]s,%s\n", token, user, group)
		errs = append(errs, clientcmd.WriteToFile(clientcmdapi.Config{
			Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: server, CertificateAuthorityData: certificate}},
			AuthInfos:      map[string]*clientcmdapi.AuthInfo{user: {Token: token}},
			Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: user}},
			CurrentContext: "test",
		}, cp.Kubeconfig(user)))
	}
	if err := errors.Join(append(errs, os.WriteFile(cp.path("tokens.csv"), tokens, 0o600))...); err != nil {
		return err
	}
	if cp.Config, err = clientcmd.BuildConfigFromFlags("", cp.Kubeconfig(Admin)); err != nil {
		return err
	}
	cp.Config.QPS, cp.Config.ContentType, cp.Config.WarningHandler = -1, runtime.ContentTypeProtobuf, rest.NoWarnings{}
	cp.Client, err = kubernetes.NewForConfig(cp.Config)
	return err
}

func (cp *ControlPlane) addRoles(ctx context.Context) error {
	watch := func(group string, resources ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: resources, Verbs: []string{"list", "watch"}}
	}
	var errs []error
	for name, rules := range map[string][]rbacv1.PolicyRule{
		"coredns":    {watch("", "endpoints", "services", "pods", "namespaces"), watch("discovery.k8s.io", "endpointslices")},
		"list-nodes": {watch("", "nodes")},
	} {
		_, err := cp.Client.RbacV1().ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name}, Rules: rules}, metav1.CreateOptions{})
		errs = append(errs, err)
	}
	return errors.Join(append(errs, cp.Grant(ctx, Stock, "coredns"), cp.Grant(ctx, Nodebridge, "coredns"), cp.Grant(ctx, Nodebridge, "list-nodes"))...)
}

// Grant gives a user the role "coredns" or "list-nodes".
func (cp *ControlPlane) Grant(ctx context.Context, user, role string) error {
	_, err := cp.Client.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: user + "-" + role},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}},
	}, metav1.CreateOptions{})
	return err
}

// Revoke undoes Grant.
func (cp *ControlPlane) Revoke(ctx context.Context, user, role string) error {
	return cp.Client.RbacV1().ClusterRoleBindings().Delete(ctx, user+"-"+role, metav1.DeleteOptions{})
}

// StartAPI starts the kube-apiserver again after KillAPI.
func (cp *ControlPlane) StartAPI(ctx context.Context) (err error) {
	if cp.api, err = proc.Start(cp.apiArgs[0], cp.apiArgs[1:]...); err != nil {
		return err
	}
	return cp.api.Await(ctx, 3*time.Minute, func() bool {
		if cp.Client.RESTClient().Get().AbsPath("/readyz").Timeout(5*time.Second).MaxRetries(0).Do(ctx).Error() != nil {
			return false
		}
		_, err := cp.Client.CoreV1().Services("default").Get(ctx, "kubernetes", metav1.GetOptions{})
		return err == nil
	})
}

// KillAPI ends the kube-apiserver at once. Its data stays.
func (cp *ControlPlane) KillAPI() { cp.api.Kill() }

// Stop ends everything, and deletes the data.
func (cp *ControlPlane) Stop() {
	for _, p := range []*proc.Process{cp.api, cp.etcd} {
		if p != nil {
			p.Kill()
		}
	}
	_ = os.RemoveAll(cp.dir) // it lies in the temporary directory
}
