title: Thirteen tables that people or rules mislabelled, with reference labels
folder: real-noise/sources
terms: >-
  The labels are the work of each source's annotators, clinicians and authors, whom docs/credit.md names: cite those
  that you use. agnews and commits: MIT. trec: Apache 2.0. defects: GPL 2 or later. media_bias: AGPL 3.0. appendicitis:
  CC BY-NC 4.0, for non-commercial use only. The copies of the other seven state no licence.
urls:
  - url: https://raw.githubusercontent.com/hhf-hd/NoisyAG-News/94f5e5b24d49a64c0128caf90247869f991bd7c0/dataset/samples10000valMed.csv
    file: agnews/samples10000valMed.csv
    size: 2499311
    checksum: sha256:b8d073074344b16bcf53357ba236bc832abe125fe4ce9dea4e5a72371f6265f7
  - url: https://raw.githubusercontent.com/MonyVannn/Pediatric-Appendicitis-ML-Research/84f4c044899ffe11034eca8515010602a33c1c9e/app_data.xlsx
    file: appendicitis/app_data.xlsx
    size: 224631
    checksum: sha256:f16e6984cc6af63f568cbe76fbe027e5d528b8a151a424cf6c0e86472aca32b9
  - url: https://raw.githubusercontent.com/YuanruiZJU/SZZ-TSE/093506f9019a0d8b412dad4672525f93150ca181/data_results/data_csvs2/activemq.csv
    file: commits/activemq.csv
    size: 557078
    checksum: sha256:0586b608fa5573ae9921636e584a236ef36b3e698da424ad8377b11979b368e0
  - url: https://raw.githubusercontent.com/awsm-research/Rnalytica/1931ca6537b00234b80e3d96f6c76c97524841f2/inst/extdata/jira/derby-10.2.1.6.csv
    file: defects/derby-10.2.1.6.csv
    size: 572271
    checksum: sha256:65a7f0bf83d65a55895fb4112a6a4233fef3f489381d0a9e076ad4e796f602a8
  - url: https://raw.githubusercontent.com/uds-lsv/transfer-distant-transformer-african/a46ec8e90334c0fb8ee16a690af1aabf927be902/data/hausa_newsclass/train_clean.tsv
    file: hausa/train_clean.tsv
    size: 137306
    checksum: sha256:662bf8849d34f4163032afede21c2f2d103a956a6d6d6925b7a8b2577f8e5c62
  - url: https://raw.githubusercontent.com/uds-lsv/transfer-distant-transformer-african/a46ec8e90334c0fb8ee16a690af1aabf927be902/data/hausa_newsclass/train_clean_noisy_labels.tsv
    file: hausa/train_clean_noisy_labels.tsv
    size: 145722
    checksum: sha256:6b9cedf948bc6ea1612f0a11ae52db128892152b9d2cd882fd4e4a25b2d9cb25
  - url: https://raw.githubusercontent.com/artinmajdi/crowd-kit/9aa777b391ec4cd46961376cc91f34d410717863/data/real-world/leaves/arff/leaves6.arff
    file: leaves/leaves6.arff
    size: 188124
    checksum: sha256:8bef4041e355444eaa114000bf2c86597ed4ff09e18019584f37162bf5c6dcaa
  - url: https://raw.githubusercontent.com/artinmajdi/crowd-kit/9aa777b391ec4cd46961376cc91f34d410717863/data/real-world/leaves/leaves6.response.txt
    file: leaves/leaves6.response.txt
    size: 31702
    checksum: sha256:cf25b16f69dc7269989953be4668dbdf018e1d2292792d92199df8b33d895600
  - url: https://raw.githubusercontent.com/shaniaie/Mammogram/ea04cb740339b33c8010513ed875b5bf96dbbfb3/mammographic_masses.data
    file: mammographic/mammographic_masses.data
    size: 12546
    checksum: sha256:b51d14f01be2e878877b9ff05dde3cdb700c6e078b9b3628983a8428340f1a42
  - url: https://raw.githubusercontent.com/Media-Bias-Group/Neural-Media-Bias-Detection-Using-Distant-Supervision-With-BABE/fb79f646dcabf1746f5ebedc06ed8dd61ba78188/data/final_labels_MBIC.xlsx
    file: media_bias/final_labels_MBIC.xlsx
    size: 2306509
    checksum: sha256:c7524f9674c7fbc3e4c542a6370c4bb0719be160faf315bdc0852fe4e3c291ce
  - url: https://raw.githubusercontent.com/Media-Bias-Group/Neural-Media-Bias-Detection-Using-Distant-Supervision-With-BABE/fb79f646dcabf1746f5ebedc06ed8dd61ba78188/data/final_labels_SG1.xlsx
    file: media_bias/final_labels_SG1.xlsx
    size: 403458
    checksum: sha256:39e3e178627276973efa720d631dbec3a128eb19027feeddb74303512c7a52f1
  - url: https://raw.githubusercontent.com/CrowdTruth/Medical-Relation-Extraction/585c158864f91d7e7666f70d3b705294186e1378/ground_truth_cause.csv
    file: medical_cause/ground_truth_cause.csv
    size: 1276992
    checksum: sha256:31fad88e48b0a778db6b8d594d9575e687372710e3b2d2da003a33a3e5c67429
  - url: https://raw.githubusercontent.com/Evgeneus/Label-Smoothing-in-Text-Classification/be93592013ae9548def7eecf82b685702bcb9a42/data/datasets-with-crowd-votes/11.Movie%20Reviews/raw/Splitted_MV/MV_train.csv
    file: movies/MV_train.csv
    size: 2803596
    checksum: sha256:f64de69ba4795da7273df5939b824948188b469bd4d0965f909da6e79f44e54e
  - url: https://raw.githubusercontent.com/Evgeneus/Label-Smoothing-in-Text-Classification/be93592013ae9548def7eecf82b685702bcb9a42/data/datasets-with-crowd-votes/11.Movie%20Reviews/raw/Splitted_Gold/gold_train.csv
    file: movies/gold_train.csv
    size: 2789131
    checksum: sha256:c146f14d11feeac5859f183bc7d63972a9a3c6380641fcaa77b6ccef9dee01d9
  - url: https://raw.githubusercontent.com/shahanaibrahimosu/end-to-end-crowdsourcing/7653680c475ba8faa5d4a7b104b42a2a5204cef9/data/Music/music_genre_gold.csv
    file: music/music_genre_gold.csv
    size: 802222
    checksum: sha256:28cd73e9bf555e5847de0b0fc4c4998264d4a272d657c452edf2c93c206bda64
  - url: https://raw.githubusercontent.com/shahanaibrahimosu/end-to-end-crowdsourcing/7653680c475ba8faa5d4a7b104b42a2a5204cef9/data/Music/mturk_answers.csv
    file: music/mturk_answers.csv
    size: 128731
    checksum: sha256:07c7485ca27f7a0ab69e4dd014d329644a495e4dda498970b65ed1a173f0606a
  - url: https://raw.githubusercontent.com/awasthiabhijeet/Learning-From-Rules/217c2d3b0cdaec1b22bc498c4cd17c5262b3fd13/data/TREC/train.txt
    file: trec/train.txt
    size: 283828
    checksum: sha256:9b4ebba4e0f508008d41a51d297426071af446794f499ac7e7c3c2b78abbcc3c
  - url: https://raw.githubusercontent.com/awasthiabhijeet/Learning-From-Rules/217c2d3b0cdaec1b22bc498c4cd17c5262b3fd13/data/TREC/rule.txt
    file: trec/rule.txt
    size: 8827
    checksum: sha256:cfca36ebaaef9f0badb734f963c73c5c3d9f4c7be8d97016b427d1c5f52fb853
  - url: https://raw.githubusercontent.com/yerin16/ai-diagnosis-assistant/ebe44afc5215c9871cc65773c52b6ed2b22ffc32/data/data.csv
    file: triage/data.csv
    size: 128674
    checksum: sha256:0e2c088e358fd4cdfd0dcc2fd4c2f085aa303856e3a6df8ceb44a69cef8ed2de
