// The native half of InJava.java.
#include <jni.h>

#include "planted.h"

static long calls;

// A Java monitor guards this.
JNIEXPORT void JNICALL Java_InJava_count(JNIEnv *env, jclass class) { calls++; }

JNIEXPORT void JNICALL Java_InJava_plant(JNIEnv *env, jclass class, jint role) {
    role == 0 ? planted_store() : (void)planted_load();
}
