from hca_flows.cli import main

main(prog_name="hca")
