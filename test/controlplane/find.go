package controlplane

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const kubernetesVersion = "1.34"

// Programs are the paths of the two programs of a control plane.
type Programs struct{ Etcd, APIServer string }

// Find gives the programs in KUBEBUILDER_ASSETS or PATH, or else fetches them once.
func Find() (Programs, error) {
	if p, ok := in(os.Getenv("KUBEBUILDER_ASSETS")); ok {
		return p, nil
	}
	etcd, etcdErr := exec.LookPath("etcd")
	if apiServer, err := exec.LookPath("kube-apiserver"); err == nil && etcdErr == nil {
		return Programs{etcd, apiServer}, nil
	}
	if cache, err := os.UserCacheDir(); err == nil {
		for _, fetch := range []func(string) string{fromConda, fromEnvtest} {
			if p, ok := in(fetch(filepath.Join(cache, "nodebridge"))); ok {
				return p, nil
			}
		}
	}
	return Programs{}, errors.New("found no etcd and kube-apiserver, and could not fetch them: install micromamba, or put both on PATH or in KUBEBUILDER_ASSETS")
}

func in(dir string) (Programs, bool) {
	p := Programs{filepath.Join(dir, "etcd"), filepath.Join(dir, "kube-apiserver")}
	_, etcdErr := exec.LookPath(p.Etcd)
	_, err := exec.LookPath(p.APIServer)
	return p, dir != "" && etcdErr == nil && err == nil
}

func fromConda(cache string) (dir string) {
	prefix := filepath.Join(cache, "kubernetes-"+kubernetesVersion)
	dir = filepath.Join(prefix, "bin")
	if _, ok := in(dir); ok {
		return dir
	}
	if _, err := exec.LookPath("micromamba"); err != nil {
		return ""
	}
	fmt.Fprintln(os.Stderr, "Fetching etcd and kube-apiserver from conda-forge, once...")
	_ = exec.Command("micromamba", "create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge",
		"kubernetes-server="+kubernetesVersion, "kubernetes-client="+kubernetesVersion, "etcd").Run() // the caller looks for the programs
	return dir
}

func fromEnvtest(cache string) (dir string) {
	command := []string{"go", "run", "sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3"}
	if _, err := exec.LookPath("setup-envtest"); err == nil {
		command = []string{"setup-envtest"}
	}
	command = append(command, "use", kubernetesVersion+".x", "--bin-dir", filepath.Join(cache, "envtest"), "-p", "path")
	out, _ := exec.Command(command[0], command[1:]...).Output() // empty if it failed
	return strings.TrimSpace(string(out))
}
