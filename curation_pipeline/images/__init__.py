"""Where images live, what identifies them, and how they are decoded.

An image's id is the SHA-256 of its file's bytes. A *source* is one entry under `images` in the project file. A
*container* is a file that holds many images, such as a tar or Parquet file.

Finding and opening files:
    sources: `ImageSource`, and the registry of URL schemes.
    hub: Hugging Face data sets as a source.
    containers/: The readers of Parquet, tar and JSON Lines, and their registry.
    file_set: Listing the files of a folder, glob or URL.
    locations, remote: Naming and opening one file, local or remote.
    export_marks: Keeping exports from being read back as input.

Scanning, which makes the table `raw_images`:
    inventory: The scan of a whole project.
    scan, previous_scan: The scan of one source, which reads only the files that changed.
    file_reading, container_scan: The scan of one plain file, and of one container's rows.
    scan_records: What a scan records of each image.
    captions: Caption files, and the prompt in a caption.
    single_read, uncached: Handing the scanned bytes on to be embedded, so that they are read once.

Reading images back:
    raw_images_output: The stored `raw_images`.
    catalog: From that table's rows to the images' bytes.
    streaming: A source's rows without any table, for `ImageDataset`.

From bytes to pixels:
    file_checks: Whether bytes are a whole image.
    decoding, pillow_decoding: The pixels as a viewer shows them.
    thumbnails: Reduced copies for the report and the app.
"""
