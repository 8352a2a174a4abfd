from kuberay_provider.cli import main

main(prog_name="kuberay-provider")
