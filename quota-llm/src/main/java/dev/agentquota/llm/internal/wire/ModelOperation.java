package dev.agentquota.llm.internal.wire;

import dev.agentquota.llm.BillableItem;

/** What a request asks a provider to do. */
public enum ModelOperation {
    CHAT(BillableItem.INPUT),
    EMBEDDING(BillableItem.INPUT),
    IMAGE(BillableItem.IMAGE),
    SPEECH(BillableItem.CHARACTERS),
    TRANSCRIPTION(BillableItem.AUDIO_MINUTE),
    /** Reads a background response. It is free, and may report the usage of the request that started the response. */
    POLL(BillableItem.INPUT),
    /** A billable request whose response does not tell its cost. */
    UNPRICED(BillableItem.REQUEST);

    private final BillableItem primaryItem;

    ModelOperation(BillableItem primaryItem) {
        this.primaryItem = primaryItem;
    }

    /** Returns the item without whose price the request cannot be priced. */
    public BillableItem getPrimaryItem() {
        return primaryItem;
    }

    public boolean acceptsUploads() {
        return this == IMAGE || this == TRANSCRIPTION || this == UNPRICED;
    }

    /** Returns whether the request is estimated in images, characters or seconds instead of tokens. */
    public boolean isMedia() {
        return this == IMAGE || this == SPEECH || this == TRANSCRIPTION;
    }
}
