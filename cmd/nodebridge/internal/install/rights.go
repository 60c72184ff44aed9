package install

import (
	"context"
	"fmt"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type right = authorizationv1.ResourceAttributes

func rightsTo(on right, verbs ...string) (rights []right) {
	for _, on.Verb = range verbs {
		rights = append(rights, on)
	}
	return rights
}

// uninstallRights are a part of installRights, since an install may have to roll back.
func (s *session) uninstallRights() []right {
	return slices.Concat(
		rightsTo(right{Namespace: s.namespace, Group: "apps", Resource: "deployments"}, "list", "patch"),
		rightsTo(right{Namespace: s.namespace, Group: "apps", Resource: "replicasets"}, "list"),
		rightsTo(right{Namespace: s.namespace, Resource: "configmaps"}, "get", "update", "delete"),
		rightsTo(right{Namespace: s.namespace, Resource: "pods"}, "get", "list", "delete"),
		rightsTo(right{Namespace: s.namespace, Resource: "pods", Subresource: "log"}, "get"),
		rightsTo(right{Group: rbacv1.GroupName, Resource: "clusterroles"}, "delete"),
		rightsTo(right{Group: rbacv1.GroupName, Resource: "clusterrolebindings"}, "delete"),
		rightsTo(right{Namespace: s.namespace, Group: "apps", Resource: "daemonsets"}, "get"),
	)
}

func (s *session) installRights() []right {
	return slices.Concat(
		s.uninstallRights(),
		rightsTo(right{Namespace: s.namespace, Resource: "configmaps"}, "create"),
		rightsTo(right{Namespace: s.namespace, Resource: "pods"}, "create"),
		rightsTo(right{Namespace: s.namespace, Resource: "services"}, "list"),
		rightsTo(right{Group: rbacv1.GroupName, Resource: "clusterroles"}, "create"),
		rightsTo(right{Group: rbacv1.GroupName, Resource: "clusterrolebindings"}, "get", "create", "update"),
		rightsTo(right{Resource: "nodes"}, "list", "watch"), // nobody can grant a right that they lack
	)
}

// require names all the rights that the user lacks. A dry run changes nothing, so it only warns.
func (s *session) require(ctx context.Context, rights []right) error {
	var missing []string
	for _, r := range rights {
		review, err := s.client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx,
			&authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &r}}, metav1.CreateOptions{})
		if err != nil {
			return fmt.Errorf("cannot ask the API server: %w\nCheck KUBECONFIG, --kubeconfig and --context", err)
		}
		if !review.Status.Allowed && !slices.Contains(missing, describeRight(r)) {
			missing = append(missing, describeRight(r))
		}
	}
	if len(missing) == 0 {
		return nil
	}
	err := fmt.Errorf("you lack these rights:\n  %s\nNothing was changed. Ask for them, or use an administrator's kubeconfig", strings.Join(missing, "\n  "))
	if s.dryRun {
		s.out.warnf("%v.", err)
		return nil
	}
	return err
}

func describeRight(r right) string {
	text := r.Verb + " " + r.Resource
	if r.Subresource != "" {
		text += "/" + r.Subresource
	}
	if r.Namespace != "" {
		text += " in " + r.Namespace
	}
	return text
}
