from tvm_cgra.cli import main

main()
