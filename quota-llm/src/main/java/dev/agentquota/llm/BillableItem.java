package dev.agentquota.llm;

import java.util.Locale;

/**
 * Something that a provider charges for. Each constant's name, in lower case with dashes, is also its property under {@code
 * agent-quota.ai.prices.MODEL}. Tokens are priced in usd per million, and the token items do not overlap.
 */
public enum BillableItem {
    /** Input tokens that are neither read from nor written to the provider's cache. */
    INPUT,
    /** Input tokens read from the cache. Defaults to the price of {@link #INPUT}. */
    CACHED_INPUT,
    /** Input tokens cached for five minutes. Defaults to the price of {@link #INPUT}. */
    CACHE_WRITE,
    /** Input tokens cached for an hour. Defaults to the price of {@link #CACHE_WRITE}. */
    CACHE_WRITE_1H,
    /** Input tokens of audio. Defaults to the price of {@link #INPUT}. */
    AUDIO_INPUT,
    /** Audio tokens read from the cache. Defaults to the price of {@link #CACHED_INPUT}. */
    CACHED_AUDIO_INPUT,
    /** Input tokens of images. Defaults to the price of {@link #INPUT}. */
    IMAGE_INPUT,
    /** Image tokens read from the cache. Defaults to the price of {@link #CACHED_INPUT}. */
    CACHED_IMAGE_INPUT,
    /** Input tokens of video. Defaults to the price of {@link #INPUT}. */
    VIDEO_INPUT,
    /** Output tokens of text and reasoning. */
    OUTPUT,
    /** Output tokens of audio. Defaults to the price of {@link #OUTPUT}. */
    AUDIO_OUTPUT,
    /** Output tokens of images. Defaults to the price of {@link #OUTPUT}. */
    IMAGE_OUTPUT,
    /** Output tokens of video. Defaults to the price of {@link #OUTPUT}. */
    VIDEO_OUTPUT,
    /** A generated image, in usd each. */
    IMAGE,
    /** The input of speech synthesis, in usd per million characters. */
    CHARACTERS,
    /** Transcribed audio, in usd per minute. */
    AUDIO_MINUTE,
    /** Web searches by the provider's tool, in usd per thousand. */
    WEB_SEARCH,
    /** File searches by the provider's tool, in usd per thousand. */
    FILE_SEARCH,
    /** A session of a hosted container, in usd each: 20 minutes of one GB on OpenAI, and 5 minutes on Anthropic. */
    CONTAINER,
    /** A fee for each successful request, in usd per thousand. */
    REQUEST;

    /** Returns the name that properties and the price table use, such as {@code cached-input}. */
    public String getPropertyName() {
        return name().toLowerCase(Locale.ROOT).replace('_', '-');
    }
}
