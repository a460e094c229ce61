"""Encoders: the pretrained models that turn images and prompts into vectors, and the code that caches those vectors.

An encoder gives several *views* of an image, such as its pooled vector and a summary of its middle layers. `info`
defines them. Each view is cached on its own, by the hash of the image's bytes.

What an encoder is:
    spec: Parses a name such as `hf:google/siglip-base-patch16-224`, and holds the registry of back ends.
    base: `Encoder`, the base class of a back end, which computes the views.
    open_clip_backend, timm_backend, transformers_backend: The built-in back ends.
    transformers_files, siglip: A transformers model's files, and SigLIP without transformers, which is slow to import.
    info, info_records: What is known of an encoder without loading it, and its record in the cache.
    tuned_weights: Saving and loading fine-tuned weights.

What it is given:
    preprocessing, geometry: How images are resized, cropped and normalised.
    tensor_preprocessing: The same in torch, with gradients.
    phrases: Splitting a long prompt into phrases.

Filling the cache, from the top down:
    project_vectors, asset_outputs: The work and the results of `image_embeddings` and `prompt_embeddings`.
    caching_embedder: Finds what the cache lacks.
    worker_jobs: Embeds that in this process, or spreads it over workers.
    batch_embedding: The loop over batches on one device.
    image_loading, parallel_loading: Reading and decoding on the CPU.
    pixel_batches, device_resizing: Decoding and resizing on the device.
    image_tower_runner, openvino_runtime: Running the model.
    cpu_tower, bfloat16_products: Running it in bfloat16 on a CPU that has it.
    shard_writer: Writing the vectors.

Reading the cache:
    embeddings: `Embeddings`, the cached vectors of a project's encoders.
"""
