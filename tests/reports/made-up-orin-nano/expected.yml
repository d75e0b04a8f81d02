---
origin: Made up, to show the form of a fixture. It comes from no real board.
hosts:
  host-1:
    releases:
      default:
        engine: {backend: cuda, cuda_architectures: 87-real}
        flags:
          made-up-3b: {--device: CUDA0, --n-gpu-layers: all, --ctx-size: "30720"}
