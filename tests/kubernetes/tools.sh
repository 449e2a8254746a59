# shellcheck shell=bash
# Installs the tools that the chart's tests need. Source it from the root of the checkout.

# shellcheck source=scripts/packages.sh
. scripts/packages.sh

need_package() { has "$1" || install_package "$1" "$1"; }

need_helm() {
  local prefix=$TASKRAFT_CACHE/helm-4
  has helm && return
  if [ ! -x "$prefix/bin/helm" ] && has micromamba; then
    echo "Installing Helm from conda-forge" >&2
    micromamba create -y -q -p "$prefix" -c conda-forge kubernetes-helm=4
  fi
  PATH=$PATH:$prefix/bin
  has helm || install_package helm helm
}
