package install

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The names of what install makes in CoreDNS's namespace.
const (
	configName  = "coredns-nodebridge"
	corefileKey = "Corefile"
	recordName  = "nodebridge-install"
	trialName   = "nodebridge-trial"
)

// roleName has the namespace in it, so that it meets neither another CoreDNS's role nor that of manifests/.
func (s *session) roleName() string { return "nodebridge:" + s.namespace }

func ourMeta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Labels: map[string]string{"app.kubernetes.io/managed-by": "nodebridge"}}
}

// getConfigMap returns nil if there is none.
func (s *session) getConfigMap(ctx context.Context, name string) (*corev1.ConfigMap, error) {
	m, err := s.client.CoreV1().ConfigMaps(s.namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read ConfigMap %s/%s: %w", s.namespace, name, err)
	}
	return m, nil
}

// putConfigMap sets one key of old, or makes the ConfigMap if old is nil. It never overwrites a change made since old was read.
func (s *session) putConfigMap(ctx context.Context, old *corev1.ConfigMap, name, key, value string) (m *corev1.ConfigMap, err error) {
	api := s.client.CoreV1().ConfigMaps(s.namespace)
	switch {
	case old == nil:
		m, err = api.Create(ctx, withKey(&corev1.ConfigMap{ObjectMeta: ourMeta(name)}, key, value), metav1.CreateOptions{})
	case old.Data[key] == value:
		return old, nil
	default:
		m, err = api.Update(ctx, withKey(old, key, value), metav1.UpdateOptions{})
	}
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return nil, fmt.Errorf("somebody changed ConfigMap %s/%s meanwhile; run the command again", s.namespace, name)
	} else if err != nil {
		return nil, fmt.Errorf("write ConfigMap %s/%s: %w", s.namespace, name, err)
	}
	return m, nil
}

func withKey(m *corev1.ConfigMap, key, value string) *corev1.ConfigMap {
	m = m.DeepCopy()
	if m.Data == nil {
		m.Data = map[string]string{}
	}
	m.Data[key] = value
	return m
}

// grant lets CoreDNS's service account list and watch Nodes.
func (s *session) grant(ctx context.Context, account string) error {
	role := &rbacv1.ClusterRole{
		ObjectMeta: ourMeta(s.roleName()),
		Rules:      []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"nodes"}, Verbs: []string{"list", "watch"}}},
	}
	_, err := s.client.RbacV1().ClusterRoles().Create(ctx, role, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create ClusterRole %s: %w", role.Name, err)
	}

	bindings := s.client.RbacV1().ClusterRoleBindings()
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: s.namespace, Name: account}}
	binding, err := bindings.Get(ctx, role.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = bindings.Create(ctx, &rbacv1.ClusterRoleBinding{
			ObjectMeta: ourMeta(role.Name),
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role.Name},
			Subjects:   subjects,
		}, metav1.CreateOptions{})
	} else if err == nil && !equality.Semantic.DeepEqual(binding.Subjects, subjects) {
		binding.Subjects = subjects
		_, err = bindings.Update(ctx, binding, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("write ClusterRoleBinding %s: %w", role.Name, err)
	}
	return nil
}

type deleter interface {
	Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error
}

func deleteIfThere(ctx context.Context, api deleter, kind, name string) error {
	if err := api.Delete(ctx, name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete %s %s: %w", kind, name, err)
	}
	return nil
}

// removeObjects deletes all that install made, the record last.
func (s *session) removeObjects(ctx context.Context) error {
	if err := s.removeTrial(ctx); err != nil {
		return err
	}
	config, err := s.getConfigMap(ctx, configName)
	if err != nil {
		return err
	}
	if config != nil && (s.record.Edited || digest(config.Data[corefileKey]) != s.record.Digest) {
		s.out.printf("The Corefile in ConfigMap %s/%s has your edits, and goes now. It read:", s.namespace, configName)
		s.out.block(config.Data[corefileKey])
	}
	configMaps := s.client.CoreV1().ConfigMaps(s.namespace)
	for _, o := range []struct {
		api        deleter
		kind, name string
	}{
		{s.client.RbacV1().ClusterRoleBindings(), "ClusterRoleBinding", s.roleName()},
		{s.client.RbacV1().ClusterRoles(), "ClusterRole", s.roleName()},
		{configMaps, "ConfigMap", configName},
		{configMaps, "ConfigMap", recordName},
	} {
		if err := deleteIfThere(ctx, o.api, o.kind, o.name); err != nil {
			return err
		}
	}
	return nil
}
