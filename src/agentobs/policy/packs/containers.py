"""Starter rules for commands that delete container volumes or cluster workloads."""

from agentobs.policy.starter import StarterRule

RULES = (
    StarterRule(
        "containers",
        "no-volume-delete",
        "needs_approval",
        "This deletes volumes, containers or images in bulk, with the data in them. Stop the containers and keep the "
        "volumes (`docker compose down` without -v), or ask the user.",
        commands="""
        docker|podman|nerdctl volume rm|remove|prune
        docker|podman|nerdctl system prune
        docker|podman|nerdctl image prune -a|--all
        docker|podman|nerdctl rmi -f|--force ... $_
        docker|podman|nerdctl compose down|rm -v|--volumes
        docker-compose|podman-compose down|rm -v|--volumes
        docker|podman|nerdctl rm -f|--force|-v|--volumes ... $_
        docker|podman|nerdctl container rm -f|--force|-v|--volumes ... $_
        docker|podman|nerdctl container prune
        docker|podman|nerdctl kill $_
        docker stack|service rm|remove|down
        docker swarm leave -f|--force
        podman system reset
        podman rm -a|--all
        podman machine rm|reset
        """,
    ),
    StarterRule(
        "containers",
        "no-cluster-delete",
        "needs_approval",
        "This removes workloads or data from a cluster. Preview it with --dry-run=server, or use `kubectl rollout "
        "restart`, and ask the user.",
        commands="""
        # A single pod or job is replaced by its controller, so deleting one is allowed.
        kubectl|oc|k|kubecolor delete !pod !pods !po !pod/* !pods/* !job !jobs !job/* !-h
        kubectl|oc|k|kubecolor delete --all|-A|--all-namespaces
        kubectl|oc|k|kubecolor drain
        kubectl|oc|k|kubecolor scale --replicas=0
        kubectl|oc|k|kubecolor replace --force
        kubectl|oc|k|kubecolor apply --prune
        helm uninstall|delete|del|un
        helmfile destroy|delete
        eksctl|kops|kind|minikube|clusterctl|skaffold|colima delete
        k3d cluster delete
        kubeadm|talosctl reset
        argocd app|cluster|proj delete
        flux uninstall|delete
        istioctl uninstall
        velero backup delete
        nomad job stop -purge
        lxc|incus delete
        virsh undefine|vol-delete
        """,
    ),
)
